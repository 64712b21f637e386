"""The DeepMind Control Suite as Gymnasium environments. Workers import this, so it needs no JAX."""

import copy
import functools
import importlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from jaxrl.envs import ids
from jaxrl.errors import UsageError, unknown

PREFIX = "dm_control/"


class Control(gymnasium.Env):
    """Owns a `dm_control.rl.control.Environment`, whose task it seeds from `np_random` before each episode."""

    def __init__(self, env: Any, render_mode: str | None, picture: dict[str, Any]) -> None:
        self.env, self.render_mode, self._picture = env, render_mode, picture
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 1 / env.control_timestep()}
        self.observation_space, self.action_space = _space(env.observation_spec()), _space(env.action_spec())

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.env.task.random.seed(self.np_random.integers(2**32))
        return self.env.reset().observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        step = self.env.step(action)
        last = step.last()
        return step.observation, float(step.reward), last and step.discount == 0, last and step.discount != 0, {}

    def render(self) -> Any:
        return self.env.physics.render(**self._picture) if self.render_mode else None

    def close(self) -> None:
        self.env.physics.free()


def from_id(name: str, **kwargs: Any) -> gymnasium.Env:
    """`dm_control/domain-task`. Keywords other than those of `adapt` go to the task."""
    if name in gymnasium.registry:  # One of shimmy's, which end in -v0.
        return gymnasium.make(ids.find_spec(name), **kwargs)
    suite = importlib.import_module("dm_control.suite")
    tasks = {f"{PREFIX}{domain}-{task}": (domain, task) for domain, task in suite.ALL_TASKS}
    if name not in tasks:
        raise unknown("environment", name, tasks)
    ours = {key: kwargs.pop(key) for key in ("render_mode", "camera_id", "height", "width") if key in kwargs}
    # The lqr tasks draw their model when they are built, and every copy must have the same.
    return adapt(suite.load(*tasks[name], task_kwargs={"random": 0} | kwargs), **ours)


def from_object(env: Any, **kwargs: Any) -> Callable[[], gymnasium.Env]:
    """A function that builds copies of `env`, which is itself never stepped."""
    return functools.partial(_adapt_copy, env, **kwargs)


def adapt(
    env: Any, render_mode: str | None = None, camera_id: int | str = 0, height: int = 240, width: int = 320
) -> gymnasium.Env:
    """`env` with its time limit moved into Gymnasium's wrapper, where `make` can read it and replace it."""
    if render_mode not in (None, "rgb_array"):
        raise UsageError(f"A control task's render_mode is 'rgb_array' or None; got {render_mode!r}.")
    limit, env._step_limit = env._step_limit, math.inf
    adapted = Control(env, render_mode, {"camera_id": camera_id, "height": height, "width": width})
    return gymnasium.wrappers.TimeLimit(adapted, math.ceil(limit)) if limit < math.inf else adapted


def _adapt_copy(env: Any, **kwargs: Any) -> gymnasium.Env:
    return adapt(copy.deepcopy(env), **kwargs)


def _space(spec: Any) -> gymnasium.Space:
    if isinstance(spec, Mapping):
        return Dict({key: _space(part) for key, part in spec.items()})
    bounds = getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
    low, high = (np.full(spec.shape, bound, float) for bound in bounds)
    return Box(low, high, spec.shape, np.float64)
