"""Gymnasium's MountainCarContinuous-v0, compiled."""

from typing import Any

import jax.numpy as jnp
from gymnasium.spaces import Box
from jax import Array

from jaxrl.envs.tasks.mountain_car import MountainCar, drive


class MountainCarContinuous(MountainCar):
    """The mountain car with a throttle. Arriving pays 100, and each step costs `0.1 * action^2`."""

    action_space = Box(-1.0, 1.0, (1,))
    time_limit = 999

    def step(self, state: Array, action: Array, key: Array) -> tuple[Any, ...]:
        state, arrived = drive(state, 0.0015 * jnp.clip(action[0], -1, 1), goal=0.45)
        return state, state, 100 * arrived - 0.1 * action[0] ** 2, arrived
