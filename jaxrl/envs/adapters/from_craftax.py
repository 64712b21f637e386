"""A Craftax environment as a compiled one."""

import importlib
from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jax import Array

from jaxrl.core import Tree
from jaxrl.envs.adapters.parts import raw_key, task_of, with_changes
from jaxrl.envs.env import CompiledEnv

_TASKS = [f"Craftax{game}-{view}-v1" for game in ("", "-Classic") for view in ("Symbolic", "Pixels")]


class CraftaxEnv(CompiledEnv):
    """Calls the raw transition, which does not reset. `changes` replace fields of `params`."""

    def __init__(self, env: Any, max_episode_steps: int | None = None, params: Any = None, **changes: Any) -> None:
        changes |= {"max_timesteps": max_episode_steps} if max_episode_steps else {}
        self.env, self.name = env, env.name
        self.params = with_changes(env.default_params if params is None else params, changes, env.name)
        self.time_limit = int(self.params.max_timesteps)
        self.observation_space = Box(0.0, 1.0, tuple(env.observation_space(self.params).shape))
        self.action_space = Discrete(env.num_actions)

    def reset(self, key: Array) -> tuple[Tree, Tree]:
        obs, state = self.env.reset_env(raw_key(key), self.params)
        return state, obs

    def step(self, state: Tree, action: Tree, key: Array) -> tuple[Any, ...]:
        # The suite keeps its time limit, since it reports achievements only on a step that it takes for the last.
        obs, state, reward, done, info = self.env.step_env(raw_key(key), state, action, self.params)
        terminated = self.env.is_terminal(state, self.params.replace(max_timesteps=np.iinfo(np.int32).max))
        scores = {name: jnp.where(done, x, np.nan) for name, x in info.items() if name != "discount"}
        return state, obs, reward, terminated, done & ~terminated, scores


def from_id(name: str, max_episode_steps: int | None, **changes: Any) -> CraftaxEnv:
    """`craftax/Name`."""
    build = importlib.import_module("craftax.craftax_env").make_craftax_env_from_name
    return CraftaxEnv(build(task_of(name, _TASKS), auto_reset=False), max_episode_steps, **changes)
