"""A test of memory, after Bakker (2001), Reinforcement Learning with Long Short-Term Memory."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jax import Array

from jaxrl.envs.compiled.checks import require_count
from jaxrl.envs.env import CompiledEnv
from jaxrl.settings.rules import Rule

FORWARD, UP, DOWN = range(3)
_LENGTH = Rule(help="Cells. The time limit must fit in 32 bits.", high=2**28, kind=int)


class TMaze(CompiledEnv):
    """Walk `length` cells to a junction, then turn the way that the first observation said.

    The observation is `[cue, at_junction]`, where the cue is 1 (up) or -1 (down) at the first step and 0 afterwards.
    Turning in the corridor wastes the step. Turning at the junction ends the episode and pays 1 if it is right;
    nothing else pays or costs, so the mean return is the success rate. The junction looks the same after either
    cue and any path, so no policy without memory scores above 0.5.
    """

    observation_space = Box(np.array([-1, 0], np.float32), np.array([1, 1], np.float32))
    action_space = Discrete(3)

    def __init__(self, length: int = 10) -> None:
        self.length = _LENGTH.checked("length", require_count("length", length, 1))
        # A random walker needs 3 steps a cell, so it usually gets to turn: the task tests memory, not exploration.
        self.time_limit = 4 * (self.length + 1)

    def reset(self, key: Array) -> tuple[tuple[Array, Array], Array]:
        up = jax.random.bernoulli(key)
        return (jnp.int32(0), up), jnp.array([jnp.where(up, 1, -1), 0], jnp.float32)

    def step(self, state: tuple[Array, Array], action: Array, key: Array) -> tuple[Any, ...]:
        position, up = state
        turned = (position == self.length) & (action != FORWARD)
        position = jnp.minimum(position + (action == FORWARD), self.length)
        obs = jnp.array([0, position == self.length], jnp.float32)
        return (position, up), obs, (turned & (up == (action == UP))).astype(jnp.float32), turned
