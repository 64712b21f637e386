"""A compiled environment that the host steps, so that Python can choose the actions or keep the steps."""

import jax
import numpy as np
from jax import Array

from jaxrl.core import Transition, Tree, named_key
from jaxrl.envs.compiled import batched
from jaxrl.envs.env import CompiledEnv, GymEnv, Outcome, Stepper
from jaxrl.envs.info import SUCCESS, finite_numbers
from jaxrl.programs.program import Program


def begin(env: CompiledEnv, n: int, seed: Array) -> tuple[batched.EnvBatch, Array]:
    """The first episodes of an evaluation, and the key of its steps."""
    start_key, key = jax.random.split(jax.random.key(seed))
    return batched.start(env, jax.random.split(start_key, n)), key


def keys_at(key: Array, t: Array, n: int) -> Array:
    """For step `t` of an evaluation, a key for each copy and one more."""
    return jax.random.split(jax.random.fold_in(key, t), n + 1)


def info_rows(info: dict[str, np.ndarray], rows: np.ndarray) -> list[dict[str, float]]:
    """The numbers of these copies. NaN stands for one that is not reported."""
    failed = {name: 0.0 for name in SUCCESS if name in info}
    return [failed | finite_numbers({name: x[i] for name, x in info.items()}) for i in rows]


class Stepwise(GymEnv):
    """Each copy's first episode has the randomness that it has in a compiled evaluation."""

    same_thread = True

    def __init__(self, inner: CompiledEnv) -> None:
        self.inner, self.name, self.spaces = inner, inner.name, inner.spaces

    def open(self, n: int, seed: int) -> Stepper:
        return _Stepper(self, n, seed)


class _Stepper(Stepper):
    def __init__(self, env: Stepwise, n: int, seed: int) -> None:
        super().__init__(env, n, seed)
        self._copies, self._key = Program(begin, env.inner, n)(np.uint32(seed))
        self.obs, self._step = jax.device_get(self._copies.obs), Program(_step, env.inner)

    def step(self, action: Tree) -> Outcome:
        self._copies, step = self._step(self._copies, action, self._key, np.int32(self._steps))
        self.obs, step = jax.device_get((self._copies.obs, step))
        self._steps, self._info = self._steps + 1, step.extras.pop(batched.INFO, {})
        self.infos = self.latest_infos(step.terminated | step.truncated)
        return Outcome(step.next_obs, step.reward, step.terminated, step.truncated, None, step.extras)

    def latest_infos(self, rows: np.ndarray) -> list[dict[str, float]]:
        return info_rows(self._info, np.flatnonzero(rows))


def _step(
    env: CompiledEnv, copies: batched.EnvBatch, action: Tree, key: Array, t: Array
) -> tuple[batched.EnvBatch, Transition]:
    keys = keys_at(key, t, n := len(copies.time))
    return batched.step(env, copies, action, (keys[:n], jax.random.split(named_key(keys[n], "reset"), n)))
