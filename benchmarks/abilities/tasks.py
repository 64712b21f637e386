"""Tasks that are built to show one thing each."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jax import Array

import jaxrl as rl
from jaxrl.envs.tasks.maze import MOVES, Maze


class Television(Maze):
    """The maze, with four more numbers in the observation. They are fresh noise in the first room, and 0 elsewhere."""

    observation_space = Box(0.0, 1.0, (Maze.observation_space.shape[0] + 4,))
    time_limit = 60

    def reset(self, key: Array) -> tuple[Array, Array]:
        cell, obs = super().reset(key)
        return cell, self._watched(cell, obs, key)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Any, ...]:
        cell, obs, *outcome = super().step(state, action, key)
        return cell, self._watched(cell, obs, key), *outcome

    def _watched(self, cell: Array, obs: Array, key: Array) -> Array:
        return jnp.append(obs, jnp.all(cell < 6) * jax.random.uniform(key, (4,), jnp.float32))


class Field(rl.CompiledEnv):
    """Walk from the middle of an open grid to its top right corner, which pays 1. The observation is the position."""

    observation_space = Box(-1.0, 1.0, (2,))
    action_space = Discrete(4)
    time_limit = 100
    reach, corner = 30, 22

    def reset(self, key: Array) -> tuple[Array, Array]:
        return jnp.zeros(2, jnp.int32), jnp.zeros(2, jnp.float32)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Any, ...]:
        cell = jnp.clip(state + jnp.asarray(MOVES)[action], -self.reach, self.reach)
        arrived = jnp.all(cell >= self.corner)
        return cell, cell.astype(jnp.float32) / self.reach, arrived.astype(jnp.float32), arrived


class TwoRoutes(rl.CompiledEnv):
    """Steer a point around a round pillar to the goal behind it. Each step costs a tenth of the distance left.

    Arriving ends nothing, since an agent that is paid for entropy would then rather not arrive.
    With `blocked` at -1 or 1, a wall joins the pillar to the left or the right edge.
    """

    observation_space = Box(-4.0, 4.0, (2,))
    action_space = Box(-1.0, 1.0, (2,))
    time_limit = 25
    start, goal, radius = np.array([0, -3], np.float32), np.array([0, 3], np.float32), 2.0

    def __init__(self, blocked: int = 0) -> None:
        self.blocked = blocked

    def reset(self, key: Array) -> tuple[Array, Array]:
        return jnp.asarray(self.start), jnp.asarray(self.start)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Any, ...]:
        wanted = jnp.clip(state + jnp.clip(action, -1, 1), -4, 4)
        walled = (self.blocked * wanted[0] > 0) & (jnp.abs(wanted[1]) <= 0.5)
        position = jnp.where((jnp.linalg.norm(wanted) < self.radius) | walled, state, wanted)
        return position, position, -0.1 * jnp.linalg.norm(position - self.goal), jnp.array(False)
