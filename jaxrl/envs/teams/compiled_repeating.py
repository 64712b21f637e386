"""The counterpart of `repeating.Accumulating` for a compiled joint environment."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrl.core import Tree
from jaxrl.envs.compiled.checks import Adopted
from jaxrl.envs.env import CompiledEnv
from jaxrl.envs.teams.layout import REPORT
from jaxrl.envs.teams.repeating import accumulate


class Accumulating(Adopted):
    """Its observations accumulate over each run of `times` steps. Its state starts with the inner one."""

    def __init__(self, joint: CompiledEnv, times: int) -> None:
        super().__init__(joint)
        self._times = times

    def reset(self, key: Array) -> tuple[Tree, Tree]:
        state, obs = self.inner.reset(key)
        return (state, obs, jnp.zeros(len(obs[REPORT]), bool), jnp.int32(0)), obs

    def step(self, state: Tree, action: Tree, key: Array) -> tuple[Any, ...]:
        inner, so_far, acted, time = state
        inner, obs, *outcome = self.inner.step(inner, action, key)
        obs, acted = accumulate(so_far, obs, acted, time % self._times == 0, jnp)
        return (inner, obs, acted, time + 1), obs, *outcome
