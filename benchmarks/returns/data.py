"""The recorded episodes that the studies of demonstrations learn from."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import jaxrl as rl
from jaxrl.envs.tasks import maze
from jaxrl.envs.tasks.mountain_car_continuous import MountainCarContinuous


def maze_demonstrations() -> list[dict[str, Any]]:
    """20 episodes along the shortest way, in which a fifth of the actions are random."""
    rng, distance = np.random.default_rng(0), np.where(maze.GRID == "G", 0, np.inf)
    for _ in range(maze.GRID.size):
        nearest = np.min([np.roll(distance, move, (0, 1)) for move in maze.MOVES], 0)
        distance = np.where(maze.GRID == "#", np.inf, np.minimum(distance, nearest + 1))

    def act(obs: np.ndarray) -> int:
        cell = 1 + obs.reshape(2, -1).argmax(1)
        return rng.integers(4) if rng.random() < 0.2 else np.argmin(distance[*(cell + maze.MOVES).T])

    return _played(maze.Maze(), [act] * 20)


def car_demonstrations() -> list[dict[str, Any]]:
    """20 episodes that push the way that the car is moving, with noise."""
    rng = np.random.default_rng(0)

    def push(obs: np.ndarray) -> np.ndarray:
        return np.clip(0.8 * np.sign(obs[1:]) + rng.normal(0, 0.2), -1, 1)

    return _played(MountainCarContinuous(), [push] * 20)


def _played(env: rl.CompiledEnv, policies: list[Callable[[Any], Any]]) -> list[dict[str, Any]]:
    """One episode of each policy."""
    step, episodes = jax.jit(env.step), []
    for seed, policy in enumerate(policies):
        first, *keys = jax.random.split(jax.random.key(seed), 1 + (env.time_limit or 0))
        (state, obs), rows = env.reset(first), []
        for key in keys:
            action = policy(np.asarray(obs))
            state, next_obs, reward, terminated = step(state, action, key)
            rows.append(jax.device_get((obs, action, reward, next_obs, terminated)))
            if terminated:
                break
            obs = next_obs
        names = ("obs", "action", "reward", "next_obs", "terminated")
        episodes.append(dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True)))
    return episodes
