"""Finds wrappers that normalize by running statistics, which no checkpoint or policy holds."""

from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from jaxrl.envs.gym.wrapping import layers

MOVING = "update_running_mean"
"""The attribute by which Gymnasium's normalizing wrappers say whether their statistics still move."""

_STEPS = 20
"""Enough to flush a stack of frames that a reset does not clear."""


def statistics_of(env: Any) -> str | None:
    """The name of a wrapper that says so, around `env` or around one of its copies if it is a vector environment."""
    base = env.unwrapped
    found = [type(x).__name__ for x in layers(env)[:-1] if getattr(x, MOVING, False)]
    if isinstance(base, SyncVectorEnv):
        found += filter(None, map(statistics_of, base.envs))
    elif isinstance(base, AsyncVectorEnv) and all(base.call("has_wrapper_attr", MOVING)):
        found += ["a normalizing wrapper"] * any(base.get_attr(MOVING))
    return next(iter(found), None)


def remembers(build: Callable[[], gymnasium.Env]) -> bool:
    """Whether the wrappers show the same steps differently, according to what they saw before a seeded reset.

    Noise does not count: it differs after the same past too, or is the same after any past with as many steps and
    resets.
    """
    first, again, other = (_after(build, past) for past in (1, 1, 2))
    return _close(first, again) and _close(first[0], other[0]) and not _close(first[1], other[1])


def _after(build: Callable[[], gymnasium.Env], past: int) -> tuple[list, list]:
    """What the bare environment observed with seed 0, and the last of it as shown, after steps with another seed."""

    def step(action: Any) -> Any:
        outcome = bare_step(action)
        bare.extend(map(np.array, jax.tree.leaves(outcome[0])))
        return outcome

    with build() as env:
        bare_step, vars(env.unwrapped)["step"] = env.unwrapped.step, step
        for seed in (past, 0):
            bare: list[np.ndarray] = []
            env.reset(seed=seed)
            env.action_space.seed(seed)
            for _ in range(_STEPS):
                obs, _, terminated, truncated, _ = env.step(env.action_space.sample())
                shown = list(map(np.array, jax.tree.leaves(obs)))
                if terminated or truncated or seed:  # The past is reset at every step, so that its length is fixed.
                    env.reset(seed=None if seed else 0)
    return bare, shown


def _close(first: Any, second: Any) -> bool:
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return all(np.allclose(x, y, 1e-4, 1e-6) for x, y in pairs if x.dtype.kind in "biuf")
