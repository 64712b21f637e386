"""A single-player game of pgx as a compiled environment."""

import importlib
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium.spaces import Discrete
from jax import Array

from jaxrl.core import ACTION_MASK, Tree
from jaxrl.envs.adapters.parts import raw_key, space_of, task_of
from jaxrl.envs.env import CompiledEnv
from jaxrl.errors import UsageError

_FREEWAY_STEPS = 2501


class PgxEnv(CompiledEnv):
    """Freeway's clock is the only time limit in pgx, and it terminates. So it is stopped, and the loop counts."""

    def __init__(self, env: Any) -> None:
        self.env, self.name = env, f"pgx/{env.id}"
        if env.num_players != 1:
            raise UsageError(
                f"{self.name} is a game of {env.num_players} players who take turns, which is not supported. pgx's "
                "games for one player are 2048 and the MinAtar ones, such as pgx/minatar-breakout."
            )
        self.time_limit = _FREEWAY_STEPS if env.id == "minatar-freeway" else None
        obs = jax.eval_shape(self.reset, jax.random.key(0))[1]
        self.observation_space, self.action_space = space_of(obs), Discrete(len(obs[ACTION_MASK]))

    def reset(self, key: Array) -> tuple[Tree, Tree]:
        state = self.env.init(raw_key(key))
        if self.env.id == "minatar-freeway":
            state = state.replace(_terminate_timer=jnp.int32(jnp.iinfo(jnp.int32).max))
        return state, _observe(state)

    def step(self, state: Tree, action: Tree, key: Array) -> tuple[Any, ...]:
        state = self.env.step(state, action, raw_key(key))
        return state, _observe(state), state.rewards[0], state.terminated, state.truncated


def from_id(name: str, **kwargs: Any) -> PgxEnv:
    """`pgx/game`. Keywords go to the game's constructor."""
    pgx = importlib.import_module("pgx")
    env = pgx.make(task_of(name, pgx.available_envs()))
    return PgxEnv(type(env)(**kwargs) if kwargs else env)


def _observe(state: Tree) -> Tree:
    return {"observation": state.observation, ACTION_MASK: state.legal_action_mask}
