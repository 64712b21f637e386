"""Gymnasium's Acrobot-v1, compiled."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jax import Array

from jaxrl.envs.env import CompiledEnv

GRAVITY, DT = 9.8, 0.2
MAX_SPEEDS = np.array([4 * np.pi, 9 * np.pi], np.float32)

_HIGH = np.concatenate([np.ones(4, np.float32), MAX_SPEEDS])


class Acrobot(CompiledEnv):
    """Swing two links above a line with a torque of -1, 0 or 1 at the elbow. The state is two angles, two speeds."""

    observation_space = Box(-_HIGH, _HIGH)
    action_space = Discrete(3)
    time_limit = 500

    def reset(self, key: Array) -> tuple[Array, Array]:
        state = jax.random.uniform(key, (4,), jnp.float32, -0.1, 0.1)
        return state, _observe(state)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Any, ...]:
        torque = jnp.asarray(action, jnp.float32) - 1
        k1 = _derivative(state, torque)
        k2 = _derivative(state + DT / 2 * k1, torque)
        k3 = _derivative(state + DT / 2 * k2, torque)
        k4 = _derivative(state + DT * k3, torque)
        state = state + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        angles = (state[:2] + np.pi) % (2 * np.pi) - np.pi
        state = jnp.concatenate([angles, jnp.clip(state[2:], -MAX_SPEEDS, MAX_SPEEDS)])
        above = -jnp.cos(angles[0]) - jnp.cos(angles[0] + angles[1]) > 1
        return state, _observe(state), above.astype(jnp.float32) - 1, above


def _derivative(state: Array, torque: Array) -> Array:
    """Sutton and Barto's equations, for uniform links whose mass, length and moment of inertia are 1."""
    shoulder, elbow, shoulder_speed, elbow_speed = state
    sin, cos = jnp.sin(elbow), jnp.cos(elbow)
    inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
    lower = 0.5 * GRAVITY * jnp.sin(shoulder + elbow)
    upper = 1.5 * GRAVITY * jnp.sin(shoulder) + lower - sin * elbow_speed * (0.5 * elbow_speed + shoulder_speed)
    drive = torque + coupling / inertia * upper - 0.5 * shoulder_speed**2 * sin - lower
    at_elbow = drive / (1.25 - coupling**2 / inertia)
    return jnp.stack([shoulder_speed, elbow_speed, -(coupling * at_elbow + upper) / inertia, at_elbow])


def _observe(state: Array) -> Array:
    cos, sin = jnp.cos(state[:2]), jnp.sin(state[:2])
    return jnp.stack([cos[0], sin[0], cos[1], sin[1], state[2], state[3]])
