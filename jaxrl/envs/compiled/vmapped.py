"""Batches an environment whose state, under `vmap`, has arrays that all copies share."""

import functools
from typing import Any

import jax
from jax import Array

from jaxrl.core import Tree, select_rows
from jaxrl.envs.compiled.batched import full_step
from jaxrl.envs.env import CompiledEnv


class Vmapped(CompiledEnv):
    """A reset leaves the shared arrays as they are, so each step must fill them anew, as MuJoCo Warp's does."""

    batched = True

    def __init__(self, inner: CompiledEnv) -> None:
        self.inner, self.name, self.time_limit = inner, inner.name, inner.time_limit
        self.observation_space, self.action_space = inner.observation_space, inner.action_space
        two, three = (jax.eval_shape(self.reset, jax.random.split(jax.random.key(0), n))[0] for n in (2, 3))
        self._has_rows = [x.shape != y.shape for x, y in zip(jax.tree.leaves(two), jax.tree.leaves(three), strict=True)]

    def reset(self, key: Array) -> tuple[Tree, Tree]:
        return jax.vmap(self.inner.reset)(key)

    def step(self, state: Tree, action: Tree, key: Array) -> tuple[Any, ...]:
        return jax.vmap(functools.partial(full_step, self.inner))(state, action, key)

    def reset_from(self, state: Tree, keys: Array, ended: Array) -> tuple[Tree, Tree]:
        """New episodes in the rows that ended."""
        fresh, obs = jax.vmap(self.inner.reset_from)(state, keys) if self.inner.reset_from else self.reset(keys)
        leaves = zip(self._has_rows, jax.tree.leaves(fresh), jax.tree.leaves(state), strict=True)
        merged = [select_rows(ended, new, old) if has_rows else old for has_rows, new, old in leaves]
        return jax.tree.unflatten(jax.tree.structure(state), merged), obs
