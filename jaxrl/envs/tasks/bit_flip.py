"""A test of learning from sparse goals, after Andrychowicz et al. (2017), Hindsight Experience Replay."""

from typing import Any

import jax
import jax.numpy as jnp
from gymnasium.spaces import Box, Dict, Discrete
from jax import Array

from jaxrl.envs.compiled.checks import require_count
from jaxrl.envs.env import CompiledEnv
from jaxrl.settings.rules import Rule

_BITS = Rule(help="Bits.", high=2**12, kind=int)


class BitFlip(CompiledEnv):
    """Flip one of `bits` bits at each step, until they match the goal. Every other step costs 1.

    The bits are both the `observation` and the `achieved_goal`. They start at random, and the `desired_goal` is any
    other pattern. An episode has `bits` steps, which is always enough.
    """

    def __init__(self, bits: int = 15) -> None:
        self.time_limit = self.bits = _BITS.checked("bits", require_count("bits", bits, 1))
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = Dict({key: Box(0.0, 1.0, (self.bits,)) for key in keys})
        self.action_space = Discrete(self.bits)

    def reset(self, key: Array) -> tuple[Array, dict[str, Array]]:
        now, goal = jax.random.bernoulli(key, shape=(2, self.bits))
        state = jnp.stack([now, goal ^ jnp.all(now == goal)])
        return state, _observe(state)

    def step(self, state: Array, action: Array, key: Array) -> tuple[Any, ...]:
        state = state.at[0, action].set(~state[0, action])
        reward, done = self.compute_reward(state[0], state[1], {}), self.compute_terminated(state[0], state[1], {})
        return state, _observe(state), reward, done, jnp.bool_(False), {"is_success": done}

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        """0 at the goal, and -1 anywhere else."""
        return self.compute_terminated(achieved_goal, desired_goal, info).astype("float32") - 1

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        """Whether every bit matches."""
        return (achieved_goal == desired_goal).all(-1)


def _observe(state: Array) -> dict[str, Array]:
    now, goal = state.astype(jnp.float32)
    return {"observation": now, "achieved_goal": now, "desired_goal": goal}
