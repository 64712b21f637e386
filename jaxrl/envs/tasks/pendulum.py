"""Gymnasium's Pendulum-v1, compiled."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from jax import Array

from jaxrl.envs.env import CompiledEnv
from jaxrl.settings.rules import Rule

MAX_SPEED, MAX_TORQUE, DT = 8.0, 2.0, 0.05

_HIGH = np.array([1, 1, MAX_SPEED], np.float32)


class Pendulum(CompiledEnv):
    """Swing a pendulum up and hold it, under gravity `g`. The state is `[angle, speed]`, with 0 upright."""

    observation_space = Box(-_HIGH, _HIGH)
    action_space = Box(-MAX_TORQUE, MAX_TORQUE, (1,))
    time_limit = 200

    def __init__(self, g: float = 10.0) -> None:
        self.g = Rule(help="Gravity.", kind=float).checked("g", g)

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jax.random.uniform(key, (2,), jnp.float32, -1, 1) * np.array([np.pi, 1], np.float32)
        return state, _observe(state)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Any, ...]:
        angle, speed = state
        torque = jnp.clip(action[0], -MAX_TORQUE, MAX_TORQUE)
        cost = ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
        speed = jnp.clip(speed + DT * (1.5 * self.g * jnp.sin(angle) + 3 * torque), -MAX_SPEED, MAX_SPEED)
        state = jnp.stack([angle + DT * speed, speed])
        return state, _observe(state), -cost, jnp.bool_(False)


def _observe(state: Array) -> Array:
    return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])
