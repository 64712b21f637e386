"""A test of exploration: rooms with one reward, far from the start."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jax import Array

from jaxrl.envs.env import CompiledEnv

PLAN = """
#############
#...........#
#.....#.....#
#.....#.....#
#.....#.....#
#S....#.....#
###########.#
#G....#.....#
#.....#.....#
#.....#.....#
#.....#.....#
#...........#
#############
"""
GRID = np.array([list(row) for row in PLAN.split()])
MOVES = np.array([[-1, 0], [0, 1], [1, 0], [0, -1]], np.int32)


class Maze(CompiledEnv):
    """Go up, right, down or left from `S` through four rooms. Reaching `G` pays 1 and ends the episode.

    The state is `[row, column]` in `PLAN`. The observation is the one-hot row, then the one-hot column, of the
    cells inside the outer wall.
    """

    observation_space = Box(0.0, 1.0, (sum(GRID.shape) - 4,))
    action_space = Discrete(4)
    time_limit = 100

    def reset(self, key: Array) -> tuple[Array, Array]:
        cell = jnp.asarray(np.argwhere(GRID == "S")[0], jnp.int32)
        return cell, _observe(cell)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Any, ...]:
        target = state + jnp.asarray(MOVES)[action]
        cell = jnp.where(jnp.asarray(GRID == "#")[target[0], target[1]], state, target)
        arrived = jnp.all(cell == np.argwhere(GRID == "G")[0])
        return cell, _observe(cell), arrived.astype(jnp.float32), arrived


def _observe(cell: Array) -> Array:
    return jnp.concatenate([cell[axis] == np.arange(1, GRID.shape[axis] - 1) for axis in (0, 1)]).astype(jnp.float32)
