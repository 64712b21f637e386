"""Gymnasium's MountainCar-v0, compiled."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete, Space
from jax import Array

from jaxrl.envs.env import CompiledEnv

LEFT, RIGHT, MAX_SPEED = -1.2, 0.6, 0.07


class MountainCar(CompiledEnv):
    """Rock a weak car out of a valley, at a cost of 1 a step. The state and the observation are `[position, speed]`."""

    observation_space = Box(np.array([LEFT, -MAX_SPEED], np.float32), np.array([RIGHT, MAX_SPEED], np.float32))
    action_space: Space = Discrete(3)
    time_limit = 200

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jnp.stack([jax.random.uniform(key, (), jnp.float32, -0.6, -0.4), jnp.float32(0)])
        return state, state

    def step(self, state: Array, action: Array, key: Array) -> tuple[Any, ...]:
        state, arrived = drive(state, 0.001 * (jnp.asarray(action, jnp.float32) - 1), goal=0.5)
        return state, state, jnp.float32(-1), arrived


def drive(state: Array, thrust: Array, goal: float) -> tuple[Array, Array]:
    """The next state, and whether the car has passed `goal` going forward."""
    position, speed = state
    speed = jnp.clip(speed + thrust - 0.0025 * jnp.cos(3 * position), -MAX_SPEED, MAX_SPEED)
    position = jnp.clip(position + speed, LEFT, RIGHT)
    speed = jnp.where(position <= LEFT, jnp.maximum(speed, 0), speed)
    return jnp.stack([position, speed]), (position >= goal) & (speed >= 0)
