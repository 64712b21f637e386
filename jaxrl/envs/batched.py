"""Steps many copies of a compiled environment, with the time limit and resets, in the agent's forms."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.agent import select_rows
from jaxrl.core.transition import Transition
from jaxrl.core.types import Tree
from jaxrl.envs.codec import decode_action, encode_obs
from jaxrl.envs.env import CompiledEnv


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Copies:
    """`n` episodes under way: their states, the observations to act on, and their lengths so far."""

    state: Tree
    obs: Tree
    time: Array


def start(env: CompiledEnv, keys: Array) -> Copies:
    """A new episode for each key."""
    state, obs = jax.vmap(env.reset)(keys)
    state = jax.tree.map(lambda x: x.astype(x.dtype), state)  # Weak types would cost a second compilation.
    return Copies(state, encode_obs(env.spaces, obs, jnp), jnp.zeros(len(keys), jnp.int32))


def step(env: CompiledEnv, copies: Copies, action: Tree, keys: Array, fresh: Copies) -> tuple[Copies, Transition]:
    """One step of each copy. Where an episode ends, the copy continues from `fresh`."""
    result: tuple[Any, ...] = jax.vmap(env.step)(copies.state, decode_action(env.spaces, action, jnp), keys)
    state, obs, reward, terminated, *cut = result
    state = jax.tree.map(lambda new, old: new.astype(old.dtype), state, copies.state)
    stepped = Copies(state, encode_obs(env.spaces, obs, jnp), copies.time + 1)
    truncated = cut[0].astype(bool) if cut else jnp.zeros(len(keys), bool)
    if env.time_limit:
        truncated |= stepped.time >= env.time_limit
    transition = Transition(copies.obs, action, reward.astype(float), stepped.obs, terminated.astype(bool), truncated)
    return select_rows(transition.ended, fresh, stepped), transition
