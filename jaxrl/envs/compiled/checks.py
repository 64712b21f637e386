"""Checks a compiled environment by its shapes, and adopts objects that only look like one."""

import numbers
import weakref
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import ACTION_MASK, Spaces, Tree
from jaxrl.envs.codec import decode_action
from jaxrl.envs.compiled.batched import reset_rows
from jaxrl.envs.env import CompiledEnv
from jaxrl.envs.goals import CompiledJudge, Judge
from jaxrl.envs.info import scalars
from jaxrl.envs.nests import leaves_like, named_leaves
from jaxrl.envs.signals import missing_signal
from jaxrl.errors import UsageError

MEMBERS = ("observation_space", "action_space", "reset", "step")

_TRIAL_COPIES = 7
_CHECKED: weakref.WeakSet[CompiledEnv] = weakref.WeakSet()


class Adopted(CompiledEnv):
    """The spaces and functions of any object, optionally under another time limit or with other signals."""

    def __init__(self, inner: Any, time_limit: int | None = None, signals: tuple[str, ...] = ()) -> None:
        self.inner, self.signal_names = inner, signals or (inner.signal_names if isinstance(inner, CompiledEnv) else ())
        self.name = inner.name if isinstance(inner, CompiledEnv) else type(inner).__name__
        self.observation_space, self.action_space = inner.observation_space, inner.action_space
        self.time_limit = time_limit or getattr(inner, "time_limit", None)
        self.batched, self.reset_from = getattr(inner, "batched", False), getattr(inner, "reset_from", None)
        self.num_envs = getattr(inner, "num_envs", None) if self.batched else None

    def reset(self, key: Array) -> tuple[Tree, Tree]:
        return self.inner.reset(key)

    def step(self, state: Tree, action: Tree, key: Array) -> tuple[Any, ...]:
        return self.inner.step(state, action, key)

    def _judge(self, spaces: Spaces) -> Judge:
        return CompiledJudge(self.name, spaces, self.inner)


def require_count(name: str, value: Any, minimum: int) -> int:
    """`value`, if it is an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise UsageError(f"{name} must be an integer of {minimum} or more; got {value!r}.")
    return int(value)


def check(env: CompiledEnv) -> None:
    """Traces `reset` and `step` once, without compiling, and explains the first thing that is wrong."""
    if env in _CHECKED:
        return
    for member in MEMBERS:
        if not hasattr(env, member):
            raise UsageError(f"{env.name} has no {member}. Set it to a space from gymnasium.spaces.")
    if env.time_limit is not None:
        require_count(f"{env.name}.time_limit", env.time_limit, 1)
    if not isinstance(env.batched, bool):
        raise UsageError(f"{env.name}.batched must be True or False; got {env.batched!r}.")
    if env.batched and env.num_envs is not None:
        require_count(f"{env.name}.num_envs", env.num_envs, 1)
    spaces, batch = env.spaces, (env.num_envs or _TRIAL_COPIES,) if env.batched else ()

    def trace() -> None:
        key = jax.random.split(jax.random.key(0), batch)
        first = env.reset(key)
        _check_length(f"{env.name}.reset", first, (2,), "(state, obs)")
        _check_obs(env, "reset", first[1], batch)
        state = jax.tree.map(jnp.asarray, first[0])
        action = spaces.zero_action(*batch) if batch else jax.tree.map(lambda x: x[0], spaces.zero_action(1))
        second = env.step(state, decode_action(spaces, action, jnp), key)
        expected = "(state, obs, reward, terminated), and optionally truncated and then info"
        _check_length(f"{env.name}.step", second, (4, 5, 6), expected)
        _check_obs(env, "step", second[1], batch)
        _check_state(env, "step", first[0], second[0])
        for name, value in zip(("reward", "terminated", "truncated"), second[2:], strict=False):
            if isinstance(value, dict) or value is None or jnp.shape(value) != batch:
                got = type(value).__name__ if isinstance(value, dict | None) else f"shape {jnp.shape(value)}"
                wanted = f"one number for each of {batch[0]} copies" if batch else "a scalar"
                raise UsageError(f"{env.name}.step must return {wanted} as {name}; got {got}.")
        if second[5:] and not isinstance(second[5], Mapping):
            raise UsageError(f"{env.name}.step must return a dict as info; got {type(second[5]).__name__}.")
        for name in spaces.signals:
            if name not in scalars(info := second[5] if second[5:] else {}, batch):
                raise missing_signal(info, name, f"The info of {env.name}.step, its sixth result,", batch)
        if batch or env.reset_from:
            state = jax.tree.map(jnp.asarray, second[0])
            third = reset_rows(env, state, key, jnp.ones(batch, bool)) if batch else env.reset_from(state, key)
            _check_length(f"{env.name}.reset_from", third, (2,), "(state, obs)")
            _check_obs(env, "reset_from", third[1], batch)
            _check_state(env, "reset_from", first[0], third[0])

    try:
        jax.eval_shape(trace)
    except jax.errors.JAXTypeError as error:
        raise UsageError(
            f"{env.name} cannot be compiled ({type(error).__name__}). In reset and step, use jax.numpy instead of "
            "NumPy and math, and jnp.where instead of if."
        ) from error
    _CHECKED.add(env)


def _check_length(function: str, result: Any, lengths: tuple[int, ...], expected: str) -> None:
    if not isinstance(result, tuple) or len(result) not in lengths:
        got = f"{len(result)} values" if isinstance(result, tuple) else "one value"
        raise UsageError(f"{function} must return {expected}; got {got}.")


def _check_obs(env: CompiledEnv, method: str, obs: Tree, batch: tuple[int, ...]) -> None:
    root = f"In {env.name}.{method}, obs"
    values = leaves_like(env.spaces.obs, obs, root)
    for (path, leaf), value in zip(named_leaves(env.spaces.obs, root), values, strict=True):
        shape = None if isinstance(value, dict | None) else jnp.asarray(value).shape
        if shape != batch + leaf.shape:
            got = f"is a {type(value).__name__}" if shape is None else f"has shape {shape}"
            wanted = f"its space has shape {leaf.shape}" + (f" and there are {batch[0]} copies" if batch else "")
            raise UsageError(f"{path} {got}, but {wanted}. The state comes first, then obs.")
        is_mask = env.spaces.masked and leaf is env.spaces.obs[ACTION_MASK]
        if leaf.dtype == np.uint8 and not is_mask and jnp.issubdtype(dtype := jnp.asarray(value).dtype, jnp.floating):
            raise UsageError(
                f"{path} is {dtype}, but its space has bytes, so fractions and numbers outside 0 to 255 would be lost. "
                "Give the space a float dtype, or return uint8."
            )


def _check_state(env: CompiledEnv, method: str, first: Tree, second: Tree) -> None:
    before: Any = jax.tree.structure(first)
    after = jax.tree.structure(second)
    if before != after:
        raise UsageError(
            f"{env.name}'s state must keep its structure; reset gives {before} and {method} gives {after}."
        )
    for (path, x), y in zip(jax.tree.leaves_with_path(first), jax.tree.leaves(second), strict=True):
        was, now = (f"{a.dtype}{list(a.shape)}" for a in (jnp.asarray(x), jnp.asarray(y)))
        if was != now:
            raise UsageError(
                f"{env.name}'s state{jax.tree_util.keystr(path)} must keep its dtype and shape; "
                f"reset gives {was} and {method} gives {now}."
            )
