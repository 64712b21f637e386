"""The point mass with four goals, from Haarnoja et al. (2017), Deep Energy-Based Policies."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box
from jax import Array

from jaxrl.envs.env import CompiledEnv

BOUND = 7.0


class MultiGoal(CompiledEnv):
    """Move from near the origin to any of four equally good goals. The state and the observation are the position.

    The reward is `-30 |action|^2 - |position - nearest goal|^2`, as in the authors' code, and 10 more for
    coming within 1 of a goal, which ends the episode.

    Attributes:
        goals: Their positions, `[4, 2]`.
    """

    observation_space = Box(-BOUND, BOUND, (2,))
    action_space = Box(-1.0, 1.0, (2,))
    time_limit = 30
    goals = np.array([[5, 0], [-5, 0], [0, 5], [0, -5]], np.float32)

    def reset(self, key: Array) -> tuple[Array, Array]:
        position = 0.1 * jax.random.normal(key, (2,), jnp.float32)
        return position, position

    def step(self, state: Array, action: Array, key: Array) -> tuple[Any, ...]:
        velocity = jnp.clip(action, -1, 1)
        position = jnp.clip(state + velocity, -BOUND, BOUND)
        squared_distance = jnp.min(jnp.sum((position - self.goals) ** 2, axis=-1))
        arrived = squared_distance < 1
        return position, position, 10 * arrived - 30 * jnp.sum(velocity**2) - squared_distance, arrived
