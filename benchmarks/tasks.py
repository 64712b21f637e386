"""Tasks and wrappers that are built to show one thing each."""

import time
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jax import Array

import jaxrl as rl
from benchmarks.linear_quadratic import LinearQuadratic as LinearQuadratic
from benchmarks.returns.peaks import TwoPeaks as TwoPeaks
from jaxrl.bench.strained import StrainedPendulum as StrainedPendulum
from jaxrl.envs.tasks.maze import MOVES, Maze
from jaxrl.envs.tasks.pendulum import Pendulum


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


class HiddenVelocity(Pendulum):
    """Shows only the cosine and the sine of the angle."""

    observation_space = Box(-1.0, 1.0, (2,))

    def reset(self, key: Array) -> tuple[Array, Array]:
        state, obs = super().reset(key)
        return state, obs[:2]

    def step(self, state: Array, action: Array, key: Array) -> tuple[Any, ...]:
        state, obs, *rest = super().step(state, action, key)
        return state, obs[:2], *rest


class WidePendulum(Pendulum):
    """Repeats its observation 50 times, so that a million steps of replay take over 1 GB."""

    observation_space = Box(-8.0, 8.0, (150,))

    def reset(self, key: Array) -> tuple[Array, Array]:
        state, obs = super().reset(key)
        return state, jnp.tile(obs, 50)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Any, ...]:
        state, obs, *rest = super().step(state, action, key)
        return state, jnp.tile(obs, 50), *rest


class Flicker(rl.CompiledEnv):
    """Frames that cost almost nothing to draw, so that a step's time is the agent's."""

    action_space = Discrete(6)
    time_limit = 100

    def __init__(self, side: int) -> None:
        self.observation_space = Box(0, 255, (side, side, 4), np.uint8)
        self.pattern = np.random.default_rng(0).integers(256, size=(side, side, 4), dtype=np.uint8)

    def reset(self, key: Array) -> tuple[Array, Array]:
        return jnp.uint8(0), jnp.asarray(self.pattern)

    def step(self, state: Array, action: Array, key: Array) -> tuple:
        state += action.astype(jnp.uint8) + 1
        return state, self.pattern + state, (state % 2).astype(jnp.float32), False


class HideVelocities(gymnasium.ObservationWrapper):
    """Leaves CartPole only the cart's position and the pole's angle."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.observation_space = gymnasium.spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[::2]


class Busy(gymnasium.Wrapper):
    """Computes for 2 ms in each step, so that it competes for a core as a simulator does."""

    def step(self, action: object) -> tuple:
        end = time.perf_counter() + 0.002
        while time.perf_counter() < end:
            pass
        return self.env.step(action)
