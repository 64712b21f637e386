"""Gymnasium-Robotics, whose ids exist once it is imported. Workers import this, so it needs no JAX."""

import importlib
from typing import Any

import gymnasium

from jaxrl.envs import ids


def from_id(name: str, **kwargs: Any) -> gymnasium.Env:
    """The suite's own environment, such as `FetchReach-v4`."""
    importlib.import_module("gymnasium_robotics")
    return gymnasium.make(ids.find_spec(name), **kwargs)
