"""`action_repeat` for a compiled environment."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.types import Tree
from jaxrl.envs.env import CompiledEnv
from jaxrl.envs.info import scalars


class Repeated(CompiledEnv):
    """Takes each action `times` times, or until the episode ends, and sums the rewards.

    Its state is the inner one and the count of inner steps, which the inner time limit applies to.
    """

    def __init__(self, inner: CompiledEnv, times: int) -> None:
        self.inner, self.times, self.name = inner, times, inner.name
        self.observation_space, self.action_space = inner.observation_space, inner.action_space
        self.time_limit = inner.time_limit and -(-inner.time_limit // times)

    def reset(self, key: Array) -> tuple[Tree, Tree]:
        state, obs = self.inner.reset(key)
        return (state, jnp.int32(0)), obs

    def step(self, state: Tree, action: Tree, key: Array) -> tuple[Any, ...]:
        def once(current: tuple[Tree, Array], key: Array) -> tuple[Tree, Tree]:
            state, obs, reward, terminated, *more = self.inner.step(current[0], action, key)
            time, truncated = current[1] + 1, jnp.asarray(more[0] if more else False, bool)
            if self.inner.time_limit:
                truncated |= time >= self.inner.time_limit
            outcome = obs, jnp.asarray(terminated, bool), truncated, scalars(more[1] if more[1:] else {})
            return (state, time), (jnp.asarray(reward, float), outcome)

        # Steps past the end are taken and then ignored. The state that they leave is replaced by a reset.
        state, (rewards, outcomes) = jax.lax.scan(once, state, jax.random.split(key, self.times))
        last = (outcomes[1] | outcomes[2]).at[-1].set(True).argmax()
        obs, terminated, truncated, info = jax.tree.map(lambda x: x[last], outcomes)
        return state, obs, rewards.sum(where=jnp.arange(self.times) <= last), terminated, truncated, info
