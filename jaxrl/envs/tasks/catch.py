"""A small game to be learned from pixels."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jax import Array

from jaxrl.envs.compiled.checks import require_count
from jaxrl.envs.env import CompiledEnv
from jaxrl.settings.rules import Rule

_SIZE = Rule(help="Pixels on a side.", high=4096, kind=int)


class Catch(CompiledEnv):
    """Move a paddle left, nowhere or right to catch a falling ball. A catch pays 1 and a miss -1.

    The observation is `uint8[size, size, 1]`, with the ball at 255 and the paddle, three pixels wide, at 128.
    An episode lasts `size - 1` steps, and every ball can be caught. The state is `[ball row, ball column, paddle]`.
    """

    action_space = Discrete(3)

    def __init__(self, size: int = 16) -> None:
        self.size = self.time_limit = _SIZE.checked("size", require_count("size", size, 5))
        self.observation_space = Box(0, 255, (self.size, self.size, 1), np.uint8)

    def reset(self, key: Array) -> tuple[Array, Array]:
        column = (jax.random.bits(key, dtype=jnp.uint32) % self.size).astype(jnp.int32)
        state = jnp.array([0, column, self.size // 2], jnp.int32)
        return state, self._draw(state)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Any, ...]:
        row, column, paddle = state[0] + 1, state[1], jnp.clip(state[2] + action - 1, 1, self.size - 2)
        state, landed = jnp.array([row, column, paddle], jnp.int32), row == self.size - 1
        reward = jnp.where(landed, jnp.where(jnp.abs(column - paddle) <= 1, 1, -1), 0)
        return state, self._draw(state), reward.astype(jnp.float32), landed

    def _draw(self, state: Array) -> Array:
        rows, columns = np.ogrid[: self.size, : self.size]
        ball = (state[0] == rows) & (state[1] == columns)
        paddle = (jnp.abs(state[2] - columns) <= 1) & (rows == self.size - 1)
        return jnp.where(ball, 255, jnp.where(paddle, 128, 0)).astype(jnp.uint8)[..., None]
