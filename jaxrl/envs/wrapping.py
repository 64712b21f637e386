"""Applies Gymnasium wrappers, and reads and sets time limits. Workers import this, so it needs no JAX."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
from gymnasium.wrappers import TimeLimit

from jaxrl.core.errors import UsageError


def build_wrapped(build: Callable[[], Any], wrappers: Sequence[Callable[[Any], Any]]) -> Any:
    """A new environment inside each wrapper in turn."""
    env = build()
    for wrapper in wrappers:
        env = wrapper(env)
        if not isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
            name = getattr(wrapper, "__name__", wrapper)
            raise UsageError(f"The wrapper {name} must return a Gymnasium environment; got {type(env).__name__}.")
    return env


def time_limit_of(env: gymnasium.Env) -> int | None:
    """The tightest `TimeLimit` among the wrappers of `env`."""
    return min((wrapper._max_episode_steps for wrapper in _time_limits(env)), default=None)


def with_time_limit(env: gymnasium.Env, limit: int) -> gymnasium.Env:
    """`env` with its time limit replaced. One more wrapper could only shorten it."""
    existing = list(_time_limits(env))
    for wrapper in existing:
        wrapper._max_episode_steps = limit
    return env if existing else TimeLimit(env, limit)


def _time_limits(env: gymnasium.Env) -> Iterator[TimeLimit]:
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, TimeLimit):
            yield env
        env = env.env
