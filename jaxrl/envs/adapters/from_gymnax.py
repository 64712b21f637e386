"""A gymnax environment as a compiled one."""

import dataclasses
import importlib
from typing import Any

from jax import Array

from jaxrl.core import Tree
from jaxrl.envs.adapters.parts import rewrap, task_of, unwrap, with_changes
from jaxrl.envs.env import CompiledEnv
from jaxrl.errors import UsageError, install_command

PREFIX = "gymnax/"


class GymnaxEnv(CompiledEnv):
    """Calls the raw transition, which neither resets nor counts the time limit as termination.

    `changes` replace fields of `params`, which default to the environment's own.
    """

    def __init__(self, env: Any, max_episode_steps: int | None = None, params: Any = None, **changes: Any) -> None:
        if not hasattr(env, "is_truncated"):
            raise UsageError(
                f"{PREFIX}{env.name} needs gymnax 1.1 or later, which tells a time limit from a terminal state. "
                f"Install it, with the jax that it needs: {install_command('gymnax>=1.1')}"
            )
        params = env.default_params if params is None else params
        if max_episode_steps:
            changes["max_steps_in_episode"] = max_episode_steps
        self.env, self.params, self.name = env, with_changes(params, changes, env.name), PREFIX + env.name
        base, wrappers = unwrap(env, "_env")
        self._raw = rewrap(_Raw(base), wrappers, "_env")
        convert = importlib.import_module("gymnax.environments.spaces").gymnax_space_to_gym_space
        self.observation_space = convert(env.observation_space(self.params))
        self.action_space = convert(env.action_space(self.params))
        self.time_limit = int(self.params.max_steps_in_episode)

    def reset(self, key: Array) -> tuple[Tree, Tree]:
        obs, state = self._raw.reset(key, self.params)
        return state, obs

    def step(self, state: Tree, action: Tree, key: Array) -> tuple[Any, ...]:
        obs, state, reward, terminated, truncated, info = self._raw.step(key, state, action, self.params)
        scores = {name: x for name, x in info.items() if name not in ("discount", "final_observation")}
        return state, obs, reward, terminated, truncated, scores


class _Raw:
    """A gymnax environment whose `step` never resets."""

    def __init__(self, env: Any) -> None:
        self._env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, key: Array, params: Any) -> tuple[Tree, Tree]:
        return self._env.reset_env(key, params)

    def step(self, key: Array, state: Tree, action: Tree, params: Any) -> tuple[Any, ...]:
        obs, state, reward, terminated, info = self._env.step_env(key, state, action, params)
        return obs, state, reward, terminated, self._env.is_truncated(state, params), {**info, "final_observation": obs}


def from_id(name: str, max_episode_steps: int | None, **kwargs: Any) -> GymnaxEnv:
    """`gymnax/Name`. A keyword that names a field of the parameters sets it, and any other goes to the constructor."""
    gymnax = importlib.import_module("gymnax")
    env, params = gymnax.make(task := task_of(name, gymnax.registered_envs))
    changes = {key: value for key, value in kwargs.items() if key in {"params", *_fields(params)}}
    if arguments := {key: value for key, value in kwargs.items() if key not in changes}:
        env, _ = gymnax.make(task, **arguments)
    return GymnaxEnv(env, max_episode_steps, **changes)


def _fields(params: Any) -> set[str]:
    return {field.name for field in dataclasses.fields(params)}
