"""Gymnasium's CartPole-v1, compiled."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jax import Array

from jaxrl.envs.env import CompiledEnv

GRAVITY, FORCE, DT = 9.8, 10.0, 0.02
POLE_MASS, TOTAL_MASS, HALF_LENGTH = 0.1, 1.1, 0.5
MAX_POSITION, MAX_ANGLE = 2.4, float(np.radians(12))

_HIGH = np.array([2 * MAX_POSITION, np.inf, 2 * MAX_ANGLE, np.inf], np.float32)


class CartPole(CompiledEnv):
    """Push a cart left or right to keep its pole up. The state and the observation are `[x, dx, angle, dangle]`."""

    observation_space = Box(-_HIGH, _HIGH)
    action_space = Discrete(2)
    time_limit = 500

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jax.random.uniform(key, (4,), jnp.float32, -0.05, 0.05)
        return state, state

    def step(self, state: Array, action: Array, key: Array) -> tuple[Any, ...]:
        _, speed, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        push = (jnp.where(action == 1, FORCE, -FORCE) + POLE_MASS * HALF_LENGTH * spin**2 * sin) / TOTAL_MASS
        angular = (GRAVITY * sin - cos * push) / (HALF_LENGTH * (4 / 3 - POLE_MASS * cos**2 / TOTAL_MASS))
        linear = push - POLE_MASS * HALF_LENGTH * angular * cos / TOTAL_MASS
        state = state + DT * jnp.stack([speed, linear, spin, angular])
        fallen = (jnp.abs(state[0]) > MAX_POSITION) | (jnp.abs(state[2]) > MAX_ANGLE)
        return state, state, jnp.float32(1), fallen
