"""D4RL's recipe for the maze2d data, and the scripted policies that its scores are measured against."""

import pkgutil
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks.returns.arm import Arm
from benchmarks.returns.maze2d import Maze2d, Medium, UMaze
from benchmarks.returns.trial import Curve

MOVES = np.array([[0, 0], [0, -1], [0, 1], [-1, 0], [1, 0]])  # Of two that are equally good, the first is taken.
NOISE, NEAR = 0.5, 0.1


def umaze() -> dict[str, Any]:
    return wander(UMaze())


def medium() -> dict[str, Any]:
    return wander(Medium())


def wander(env: Maze2d, balls: int = 50, steps: int = 20_000) -> dict[str, Any]:
    """A noisy controller that goes from one random cell to the next, with rewards for the maze's own goal.

    An episode is truncated when the ball arrives or the time is up, and the next goes on from there. D4RL has one
    ball, rewards the state before a step where this rewards the one after it, and begins each episode with an
    observation that is one step old.
    """
    toward = _waypoints(env)

    def step(carry: tuple, key: Array) -> tuple[tuple, dict[str, Array]]:
        (obs, target, waypoint, age), keys = carry, jax.random.split(key, 3)
        action = jnp.clip(steer(obs, waypoint) + NOISE * jax.random.normal(keys[0], (2,)), -1, 1)
        next_obs, _, reward, terminated = env.step(obs, action, key)
        ended = _near(obs, target) | (age >= env.time_limit)
        target = jnp.where(ended, jax.random.choice(keys[1], env.cells), target)
        waypoint = jnp.where(ended | _near(obs, waypoint), toward(obs, target, keys[2]), waypoint)
        row = {"obs": obs, "action": action, "reward": reward, "next_obs": next_obs, "terminated": terminated}
        return (next_obs, target, waypoint, jnp.where(ended, 0, age + 1)), row | {"truncated": ended}

    def ball(key: Array) -> dict[str, Array]:
        keys = jax.random.split(key, 4)
        obs, target = env.reset(keys[0])[1], jax.random.choice(keys[1], env.cells)
        rows = jax.lax.scan(step, (obs, target, toward(obs, target, keys[2]), 0), jax.random.split(keys[3], steps))[1]
        return rows | {"truncated": rows["truncated"].at[-1].set(True)}

    rows = jax.jit(jax.vmap(ball))(jax.random.split(jax.random.key(0), balls))
    return {name: np.concatenate(np.asarray(x)) for name, x in rows.items()}


def steer(obs: Array, waypoint: Any) -> Array:
    return jnp.clip(10 * (waypoint - obs[:2]) - obs[2:], -1, 1)


def scripted_returns(env: Maze2d, policy: str, episodes: int, seed: int = 0) -> np.ndarray:
    """The returns of `zero` actions, `uniform` ones, steering `straight` at the goal, or following `waypoints`.

    D4RL's expert score is that of steering straight: its script plans the way in the first episode only.
    """
    toward = _waypoints(env)

    def step(carry: tuple, key: Array) -> tuple[tuple, Array]:
        obs, waypoint = carry
        action = {
            "zero": jnp.zeros(2),
            "uniform": jax.random.uniform(key, (2,), minval=-1),
            "straight": steer(obs, env.goal),
            "waypoints": steer(obs, waypoint),
        }[policy]
        next_obs, _, reward, _ = env.step(obs, action, key)
        return (next_obs, jnp.where(_near(obs, waypoint), toward(obs, env.goal, key), waypoint)), reward

    def episode(key: Array) -> Array:
        keys = jax.random.split(key, 3)
        obs = env.reset(keys[0])[1]
        start = obs, toward(obs, env.goal, keys[1])
        return jax.lax.scan(step, start, jax.random.split(keys[2], env.time_limit))[1].sum()

    return np.asarray(jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(seed), episodes)))


def scripted(arm: Arm, seed: int) -> dict[str, Any]:
    """A trial of the policy that the arm's keywords name."""
    returns = scripted_returns(pkgutil.resolve_name(arm.task)(), arm.keywords["policy"], arm.episodes, seed)
    return Curve(arm).figures(0) | {"return": returns.mean()}


def _near(obs: Array, point: Array) -> Array:
    return jnp.linalg.norm(obs[:2] - point) < NEAR


def _waypoints(env: Maze2d) -> Callable[[Array, Any, Array], Array]:
    """A function that gives the next cell on the shortest way to a target. All but the target are shifted at random."""
    distance = np.full(env.walls.shape * 2, np.inf)  # From the cell of the last two axes to that of the first two.
    distance[*env.cells.T, *env.cells.T] = 0
    for _ in env.cells:
        after = np.array([np.roll(distance, -move, (2, 3)) for move in MOVES])
        distance = np.where(env.walls, np.inf, np.minimum(distance, after.min(0) + 1))
    best = MOVES[after.argmin(0)]

    def toward(obs: Array, target: Any, key: Array) -> Array:
        here = jnp.round(obs[:2]).astype(int)
        cell = here + jnp.asarray(best)[*target, *here]
        return cell - jnp.where((cell == target).all(), 0, jax.random.uniform(key, (2,), maxval=0.2))

    return toward
