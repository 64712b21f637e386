"""`action_repeat` for a compiled environment."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Spaces, Tree
from jaxrl.envs.compiled.batched import full_step
from jaxrl.envs.env import CompiledEnv
from jaxrl.envs.goals import Judge


class Repeated(CompiledEnv):
    """Takes each action `times` times, or until the episode ends, and sums the rewards and the signals.

    Its state is the inner one and the count of inner steps, which the inner time limit applies to.
    """

    def __init__(self, inner: CompiledEnv, times: int) -> None:
        self.inner, self.times, self.name = inner, times, inner.name
        self.observation_space, self.action_space = inner.observation_space, inner.action_space
        self.time_limit = inner.time_limit and -(-inner.time_limit // times)
        self.batched, self.num_envs, self.signal_names = inner.batched, inner.num_envs, inner.signal_names
        self.reset_from = self._reset_from if inner.reset_from else None

    def reset(self, key: Array) -> tuple[Tree, Tree]:
        state, obs = self.inner.reset(key)
        return (state, jnp.zeros(len(key) if self.batched else (), jnp.int32)), obs

    def step(self, state: Tree, action: Tree, key: Array) -> tuple[Any, ...]:
        def once(current: tuple[Tree, Array], key: Array) -> tuple[Tree, Tree]:
            own = jax.tree.map(lambda x: x, action)  # A step may write into a dict, and scan may trace it twice.
            state, obs, reward, terminated, truncated, info = full_step(self.inner, current[0], own, key)
            time = current[1] + 1
            if self.inner.time_limit:
                truncated |= time >= self.inner.time_limit
            return (state, time), (reward, (obs, terminated, truncated, info))

        def until_the_end(rewards: Array, outcomes: Tree) -> tuple[Any, ...]:
            last = (outcomes[1] | outcomes[2]).at[-1].set(True).argmax()
            obs, terminated, truncated, info = jax.tree.map(lambda x: x[last], outcomes)
            taken = jnp.arange(self.times) <= last
            signals = {name: outcomes[3][name].sum(where=taken) for name in self.signal_names}
            return obs, rewards.sum(where=taken), terminated, truncated, info | signals

        # Steps past the end are taken and then ignored. The state that they leave is replaced by a reset.
        split = functools.partial(jax.random.split, num=self.times)
        state, steps = jax.lax.scan(once, state, (jax.vmap(split, out_axes=1) if self.batched else split)(key))
        return state, *(jax.vmap(until_the_end, 1) if self.batched else until_the_end)(*steps)

    def _judge(self, spaces: Spaces) -> Judge:
        return self.inner._judge(spaces)

    def _reset_from(self, state: Tree, key: Array, *ended: Array) -> tuple[Tree, Tree]:
        inner, obs = self.inner.reset_from(state[0], key, *ended)
        return (inner, jnp.where(ended[0] if self.batched else True, 0, state[1])), obs
