"""Motion imitation in the manner of DeepMimic (Peng et al. 2018), with an arm in place of a body."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from jax import Array

from jaxrl.envs.env import CompiledEnv
from jaxrl.settings.rules import Rule

LENGTH, GRAVITY, DAMPING, FASTEST = 0.5, 9.8, 0.5, 20.0
TORQUES = np.array([30.0, 15.0], np.float32)
PERIOD, DT, SUBSTEPS = 2.0, 0.04, 4
_HIGH = np.array([1] * 6 + [FASTEST] * 2, np.float32)
_SWITCH = Rule(kind=bool)


class Mimic(CompiledEnv):
    """Make a two-link arm follow a clip, in which the shoulder turns a full circle while the elbow bends to and fro.

    The state is the clip's phase, the two angles and their speeds. The observation is the cosines of the phase and the
    angles, their sines, and the speeds. The action is the torques. A step pays
    `0.7 exp(-2 |angle errors|^2) + 0.3 exp(-0.1 |speed errors|^2)`, so an episode pays at most 200.

    Args:
        reference_starts: Start in the clip's pose at a random phase, and not always at its beginning.
        early_termination: End the episode when a joint is over 1 radian from the clip.
    """

    observation_space = Box(-_HIGH, _HIGH)
    action_space = Box(-1.0, 1.0, (2,))
    time_limit = 200

    def __init__(self, reference_starts: bool = True, early_termination: bool = True) -> None:
        self.reference_starts = _SWITCH.checked("reference_starts", reference_starts)
        self.early_termination = _SWITCH.checked("early_termination", early_termination)

    def reset(self, key: Array) -> tuple[tuple[Array, ...], Array]:
        phase = jax.random.uniform(key, (), jnp.float32, maxval=2 * np.pi) * self.reference_starts
        state = phase, *clip(phase)
        return state, _observe(*state)

    def step(self, state: tuple[Array, ...], action: Array, key: Array) -> tuple[Any, ...]:
        phase, angles, speeds = state
        for _ in range(SUBSTEPS):
            change = DT / SUBSTEPS * acceleration(angles, speeds, jnp.clip(action, -1, 1) * TORQUES)
            speeds = jnp.clip(speeds + change, -FASTEST, FASTEST)
            angles += DT / SUBSTEPS * speeds
        phase += 2 * np.pi * DT / PERIOD
        pose, pace = clip(phase)
        error = (angles - pose + np.pi) % (2 * np.pi) - np.pi
        reward = 0.7 * jnp.exp(-2 * jnp.sum(error**2)) + 0.3 * jnp.exp(-0.1 * jnp.sum((speeds - pace) ** 2))
        strayed = jnp.any(jnp.abs(error) > 1) & self.early_termination
        return (phase, angles, speeds), _observe(phase, angles, speeds), reward, strayed


def clip(phase: Array) -> tuple[Array, Array]:
    """The reference's angles and speeds. At angles of 0 the arm hangs straight down."""
    return jnp.stack([phase, jnp.sin(phase)]), 2 * np.pi / PERIOD * jnp.stack([jnp.ones_like(phase), jnp.cos(phase)])


def acceleration(angles: Array, speeds: Array, torques: Array) -> Array:
    """Of both joints, for massless links with 1 kg at the end of each."""
    (shoulder, elbow), (u, v) = angles, speeds
    swing = LENGTH**2 * jnp.sin(elbow) * jnp.stack([-v * (2 * u + v), u**2])
    weight = GRAVITY * LENGTH * (jnp.sin(shoulder + elbow) + jnp.array([2, 0]) * jnp.sin(shoulder))
    f, g = (torques - DAMPING * speeds - swing - weight) / LENGTH**2
    a, b = 3 + 2 * jnp.cos(elbow), 1 + jnp.cos(elbow)  # The mass matrix is [[a, b], [b, 1]] times LENGTH^2.
    return jnp.stack([f - b * g, a * g - b * f]) / (a - b**2)


def _observe(phase: Array, angles: Array, speeds: Array) -> Array:
    turns = jnp.append(phase, angles)
    return jnp.concatenate([jnp.cos(turns), jnp.sin(turns), speeds])
