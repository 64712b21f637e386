"""The tasks and the recorded data that only these studies use."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from jax import Array

import jaxrl as rl
from jaxrl.envs.tasks import maze
from jaxrl.envs.tasks.mountain_car_continuous import MountainCarContinuous
from jaxrl.envs.tasks.pendulum import Pendulum


class HiddenVelocity(Pendulum):
    """Shows only the cosine and the sine of the angle."""

    observation_space = Box(-1.0, 1.0, (2,))

    def reset(self, key: Array) -> tuple[Array, Array]:
        state, obs = super().reset(key)
        return state, obs[:2]

    def step(self, state: Array, action: Array, key: Array) -> tuple[Any, ...]:
        state, obs, *rest = super().step(state, action, key)
        return state, obs[:2], *rest


class Pillars(rl.CompiledEnv):
    """Ten pillars come in turn, each at a random place, and the action is where to pass it.

    Passing 0.3 to 0.7 away, on either side, pays 1. Coming nearer than 0.2 ends the episode.
    """

    observation_space, action_space, time_limit = Box(-0.3, 0.3, (1,)), Box(-1.0, 1.0, (1,)), 10

    def reset(self, key: Array) -> tuple[Array, Array]:
        pillar = jax.random.uniform(key, (1,), jnp.float32, -0.3, 0.3)
        return pillar, pillar

    def step(self, state: Array, action: Array, key: Array) -> tuple[Any, ...]:
        distance = jnp.abs(action - state)[0]
        return *self.reset(key), (jnp.abs(distance - 0.5) < 0.2).astype(jnp.float32), distance < 0.2


def two_ways_and_a_poor_one() -> list[dict[str, Any]]:
    """100 episodes that keep left, 100 that keep right, and 400 of uniform actions, which are about half as long."""
    rng = np.random.default_rng(0)

    def passing(side: float) -> Callable[[Any], Any]:
        return lambda obs: np.clip(obs + side * 0.5 + rng.normal(0, 0.05), -1, 1)

    return _played(Pillars(), [passing(-1), passing(1)] * 100 + [lambda obs: rng.uniform(-1, 1, 1)] * 400)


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
