"""D4RL's maze2d tasks (Fu et al. 2020), compiled: a ball that is pushed through a maze to a fixed goal."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from jax import Array

import jaxrl as rl

DT, GEAR, DAMPING, MAX_SPEED = 0.01, 100.0, 1.0, 5.0
RADIUS, MARGIN = 0.1, 0.002
MASS = 1000 * 4 / 3 * np.pi * RADIUS**3
OFFSET = 0.2
"""The middle of cell (i, j) is at (i, j) - OFFSET. Starts and goals are around (i, j) itself."""


class Maze2d(rl.CompiledEnv):
    """The state and the observation are position and velocity. Each step within 0.5 of the goal pays 1.

    Attributes:
        layout: A row for each x, with `#` for a wall and `G` for the goal.
        reference: The returns that D4RL's normalized score counts as 0 and 100.
    """

    observation_space, action_space = Box(-np.inf, np.inf, (4,)), Box(-1.0, 1.0, (2,))
    layout: tuple[str, ...]
    reference: tuple[float, float]

    def __init__(self) -> None:
        grid = np.array([list(row) for row in self.layout])
        self.walls, self.cells, self.goal = grid == "#", np.argwhere(grid != "#"), np.argwhere(grid == "G")[0]

    def reset(self, key: Array) -> tuple[Array, Array]:
        cell, position, velocity = jax.random.split(key, 3)
        start = jax.random.choice(cell, self.cells) + jax.random.uniform(position, (2,), jnp.float32, -0.1, 0.1)
        state = jnp.concatenate([start, 0.1 * jax.random.normal(velocity, (2,), jnp.float32)])
        return state, state

    def step(self, state: Array, action: Array, key: Array) -> tuple[Any, ...]:
        position, velocity = state[:2], jnp.clip(state[2:], -MAX_SPEED, MAX_SPEED)
        free = (GEAR * jnp.clip(action, -1, 1) - DAMPING * velocity) / MASS
        acceleration = _with_contacts(free, velocity, *self._nearest_walls(position))
        velocity += DT * acceleration * MASS / (MASS + DT * DAMPING)  # MuJoCo's Euler step is implicit in damping.
        position += DT * velocity
        state = jnp.concatenate([position, velocity])
        return state, state, jnp.float32(jnp.linalg.norm(position - self.goal) <= 0.5), jnp.bool_(False)

    def normalized(self, score: float) -> float:
        low, high = self.reference
        return 100 * (score - low) / (high - low)

    def _nearest_walls(self, position: Array) -> tuple[Array, Array]:
        """For the four cells around the ball, the direction away from each, and how deep the ball is in its wall."""
        cells = jnp.floor(position + OFFSET).astype(int) + np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
        relative = position + OFFSET - cells
        away = relative - jnp.clip(relative, -0.5, 0.5)
        distance = jnp.maximum(jnp.linalg.norm(away, axis=1), 1e-9)
        return away / distance[:, None], jnp.where(jnp.asarray(self.walls)[*cells.T], RADIUS + MARGIN - distance, 0)


class UMaze(Maze2d):
    layout = ("#####", "#G..#", "###.#", "#...#", "#####")
    time_limit, reference = 300, (23.85, 161.86)


class Medium(Maze2d):
    layout = ("########", "#..##..#", "#..#...#", "##...###", "#..#...#", "#.#..#.#", "#...#.G#", "########")
    time_limit, reference = 600, (13.13, 277.39)


def _with_contacts(free: Array, velocity: Array, normals: Array, depths: Array) -> Array:
    """The acceleration under MuJoCo's soft contacts, without friction and with the default `solref` and `solimp`.

    It minimizes `|a - free|^2 + sum(stiffness * min(0, normal . a - wanted)^2)`, by Newton's method.
    """
    x = jnp.clip(depths / 0.001, 0, 1)
    impedance = 0.9 + 0.05 * jnp.where(x < 0.5, 2 * x**2, 1 - 2 * (1 - x) ** 2)
    stiffness = jnp.where(depths > 0, impedance / (1 - impedance), 0)
    rate = 1 / (0.95 * 0.02)
    wanted = rate**2 * impedance * depths - 2 * rate * (normals * velocity).sum(1)

    acceleration, (nx, ny) = free, normals.T
    for _ in range(2):
        pushing = stiffness * ((normals * acceleration).sum(1) < wanted)
        xx, xy, yy = 1 + (pushing * nx * nx).sum(), (pushing * nx * ny).sum(), 1 + (pushing * ny * ny).sum()
        bx, by = free + ((pushing * wanted)[:, None] * normals).sum(0)
        acceleration = jnp.stack([yy * bx - xy * by, xx * by - xy * bx]) / (xx * yy - xy**2)
    return acceleration
