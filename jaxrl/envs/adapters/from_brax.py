"""A Brax environment as a compiled one."""

import importlib
from typing import Any

from jaxrl.envs.adapters.parts import task_of
from jaxrl.envs.adapters.physics import PhysicsEnv, Randomizer

_TIME_LIMIT = 1000  # The default of `brax.envs.create`. The tasks themselves have none.


def from_id(name: str, randomize: Randomizer | None = None, **kwargs: Any) -> PhysicsEnv:
    """`brax/task`. Keywords go to the task's constructor."""
    envs = importlib.import_module("brax.envs")
    return from_object(envs.get_environment(task_of(name, envs._envs), **kwargs), randomize)


def from_object(env: Any, randomize: Randomizer | None = None) -> PhysicsEnv:
    """An environment from `get_environment` or `create`."""
    return PhysicsEnv(env, "sys", _TIME_LIMIT, randomize)
