"""Random spaces and small environments with known behavior. Workers import this, so it needs no JAX."""

import importlib.metadata
import os
import time

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

KINDS = ("box", "integer_box", "unbounded_box", "discrete", "multi_discrete", "multi_binary")


def random_space(rng, kinds=KINDS, depth=2):
    """A space nested up to `depth` deep, whose leaves are of `kinds`. A "box" has finite bounds and a float dtype."""
    if depth and rng.random() < 0.5:
        parts = [random_space(rng, kinds, depth - 1) for _ in range(rng.integers(1, 4))]
        # Pairs keep their order in a Dict, and this order is not the sorted one.
        return Tuple(parts) if rng.random() < 0.5 else Dict(list(zip("zam", parts, strict=False)))
    kind = kinds[rng.integers(len(kinds))]
    shape = tuple(rng.integers(1, 4, rng.integers(3)).tolist())
    if kind == "discrete":
        return Discrete(int(rng.integers(1, 6)), start=int(rng.integers(-3, 4)))
    if kind == "multi_discrete":
        return MultiDiscrete(rng.integers(1, 5, shape or 1), start=rng.integers(-3, 4, shape or 1))
    if kind == "multi_binary":
        return MultiBinary(shape or 1)
    if kind == "integer_box":
        dtype, low = rng.choice(["uint8", "int16", "int32", "int64"]), rng.integers(0, 50, shape)
        return Box(np.array(low, dtype), np.array(low + rng.integers(0, 50, shape), dtype), shape, dtype)
    dtype, scale = rng.choice(["float32", "float64"]), 10 ** rng.uniform(-2, 2)
    low = scale * rng.normal(size=shape)
    high = low + scale * rng.uniform(0.1, 2, shape)
    if kind == "unbounded_box":
        low, high = np.where(rng.random(shape) < 0.6, -np.inf, low), np.where(rng.random(shape) < 0.6, np.inf, high)
    return Box(np.array(low, dtype), np.array(high, dtype), shape, dtype)


class Counter(gymnasium.Env):
    """Observes `[t]` and pays 1 a step. After `length` steps it ends by "terminated", "truncated" or "both"."""

    def __init__(self, length=3, ending="terminated", action_space=None):
        self.length, self.ending, self.closed = length, ending, False
        self.observation_space = Box(0, np.inf, (1,))
        self.action_space = Discrete(2) if action_space is None else action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.array([0], np.float32), {}

    def step(self, action):
        self.t += 1
        ended = self.t == self.length
        flags = ended and self.ending != "truncated", ended and self.ending != "terminated"
        return np.array([self.t], np.float32), 1.0, *flags, {}

    def close(self):
        self.closed = True


class Strict(gymnasium.Env):
    """Observes samples of any space, and asserts that every action is in its own. It pays 0."""

    def __init__(self, observation_space, action_space, length=5):
        self.observation_space, self.action_space, self.length = observation_space, action_space, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), f"{action!r} is not in {self.action_space}"
        self.t += 1
        return self._observe(), 0.0, self.t == self.length, False, {}

    def _observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()


class Masked(Counter):
    """A counter with three actions, of which only `t % 3` is legal, until step `empty_at`, when none is.

    `where` is "obs", "info" or "method".
    """

    def __init__(self, where, length=3, empty_at=3, size=3):
        super().__init__(length, action_space=Discrete(3))
        self.where, self.empty_at, self.size = where, empty_at, size
        if where == "obs":
            self.observation_space = Dict(observation=self.observation_space, action_mask=MultiBinary(size))
        if where == "method":
            self.action_masks = self._legal

    def reset(self, *, seed=None, options=None):
        return self._show(super().reset(seed=seed)[0])

    def step(self, action):
        obs, *outcome, _ = super().step(action)
        obs, info = self._show(obs)
        return obs, *outcome, info

    def _legal(self):
        return ((np.arange(self.size) == self.t % 3) & (self.t != self.empty_at)).astype(np.int8)

    def _show(self, obs):
        if self.where == "obs":
            return {"observation": obs, "action_mask": self._legal()}, {}
        return obs, {"action_mask": self._legal()} if self.where == "info" else {}


class Faulty(Counter):
    """A counter whose action 1 makes it "raise", "exit" or "hang"."""

    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def step(self, action):
        if action and self.fault == "raise":
            raise ZeroDivisionError("the simulator broke")
        if action and self.fault == "exit":
            os._exit(7)
        if action:
            print("hanging", os.getpid())
            time.sleep(600)
        return super().step(action)


def random_actions(spaces, rng, n):
    """A batch in the agent's form. Its continuous part often lies outside the bounds."""
    continuous = rng.normal(0, 1.5, (n, spaces.action_size)).astype(np.float32)
    if not spaces.choices:
        return continuous
    discrete = rng.integers(spaces.choices, size=(n, len(spaces.choices))).astype(np.int32)
    if spaces.action_size:
        return {"continuous": continuous, "discrete": discrete}
    return discrete[:, 0] if spaces.discrete else discrete


def rollout(env, stepper, n, steps, seed=0):
    """`(outcome, obs)` for each of `steps` random steps."""
    rng = np.random.default_rng(seed)
    return [(stepper.step(random_actions(env.spaces, rng, n)), stepper.obs) for _ in range(steps)]


def too_old(module):
    """JaxMARL installs any gymnax, and beside jax 0.12 that is one from before the adapter's 1.1."""
    return module == "gymnax" and importlib.metadata.version(module).startswith("0.")
