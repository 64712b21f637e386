"""A compiled task behind Gymnasium's interface."""

import functools
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.envs.registration import load_env_creator
from jax import Array

from jaxrl.core import Tree
from jaxrl.envs.compiled.batched import full_step
from jaxrl.envs.env import CompiledEnv
from jaxrl.envs.goals import METHODS
from jaxrl.envs.registry import TASKS, original_of


class GymnasiumTask(gymnasium.Env):
    """Steps one of the compiled tasks from Python. All of an episode's randomness is drawn from `np_random`.

    A task with an `original`, the id of a Gymnasium environment whose state has the same form, is drawn by that.
    """

    def __init__(self, task: CompiledEnv, original: str | None = None, render_mode: str | None = None) -> None:
        self.task, self.render_mode = task, render_mode
        self._original: Any = gymnasium.make(original, render_mode=render_mode).unwrapped if original else None
        self.metadata = dict(self._original.metadata) if self._original else {"render_modes": []}
        self.observation_space, self.action_space = task.observation_space, task.action_space
        vars(self).update({name: getattr(task, name) for name in METHODS if hasattr(task, name)})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._key, self.state, obs = _reset(self.task, self.np_random.integers(2**32, dtype=np.uint32))
        self._show(None)
        return jax.tree.map(np.array, obs), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action = np.asarray(action, self.action_space.dtype).reshape(self.action_space.shape or ())
        self._key, self.state, obs, reward, terminated, _, info = _step(self.task, self._key, self.state, action)
        self._show(action)
        return jax.tree.map(np.array, obs), float(reward), bool(terminated), False, jax.tree.map(np.array, info)

    def render(self) -> Any:
        return self._original.render() if self._original and self.render_mode else None

    def close(self) -> None:
        if self._original:
            self._original.close()

    def _show(self, action: np.ndarray | None) -> None:
        if self._original and self.render_mode:
            self._original.state = np.array(self.state, float)
            self._original.last_u = None if action is None else action.item()  # The pendulum draws its torque.
            if self.render_mode == "human":
                self._original.render()


def from_id(task: str, render_mode: str | None = None, **kwargs: Any) -> gymnasium.Env:
    """The entry point of every `jaxrl/` id."""
    compiled = _task(task, tuple(sorted(kwargs.items())))
    env = GymnasiumTask(compiled, original_of(task), render_mode)
    if TASKS[task].time_limit is None and compiled.time_limit:
        return gymnasium.wrappers.TimeLimit(env, compiled.time_limit)
    return env


@functools.lru_cache(maxsize=32)
def _task(name: str, kwargs: tuple[tuple[str, Any], ...]) -> CompiledEnv:
    """Copies share one task, and so one compilation."""
    build: Any = load_env_creator(TASKS[name].entry_point)
    return build(**dict(kwargs))


@functools.partial(jax.jit, static_argnums=0)
def _reset(task: CompiledEnv, seed: Array) -> tuple[Any, ...]:
    key, subkey = jax.random.split(jax.random.key(seed))
    return key, *task.reset(subkey)


@functools.partial(jax.jit, static_argnums=0)
def _step(task: CompiledEnv, key: Array, state: Tree, action: Array) -> tuple[Any, ...]:
    key, subkey = jax.random.split(key)
    return key, *full_step(task, state, action, subkey)
