"""Checks a compiled environment by its shapes, and adopts objects that only look like one."""

import numbers
import weakref
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.errors import UsageError
from jaxrl.core.once import warn_once
from jaxrl.core.types import Tree
from jaxrl.envs.codec import decode_action
from jaxrl.envs.env import CompiledEnv
from jaxrl.envs.nests import leaves_like, named_leaves

MEMBERS = ("observation_space", "action_space", "reset", "step")

_CHECKED: weakref.WeakSet[CompiledEnv] = weakref.WeakSet()


class Adopted(CompiledEnv):
    """The spaces and functions of any object, optionally under another time limit."""

    def __init__(self, inner: Any, time_limit: int | None = None) -> None:
        self.inner = inner
        self.name = inner.name if isinstance(inner, CompiledEnv) else type(inner).__name__
        self.observation_space, self.action_space = inner.observation_space, inner.action_space
        self.time_limit = time_limit or getattr(inner, "time_limit", None)

    def reset(self, key: Array) -> tuple[Tree, Tree]:
        return self.inner.reset(key)

    def step(self, state: Tree, action: Tree, key: Array) -> tuple[Any, ...]:
        return self.inner.step(state, action, key)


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
    spaces = env.spaces

    def trace() -> None:
        key = jax.random.key(0)
        first = env.reset(key)
        _check_length(f"{env.name}.reset", first, (2,), "(state, obs)")
        _check_obs(env, "reset", first[1])
        state = jax.tree.map(jnp.asarray, first[0])
        action = decode_action(spaces, jax.tree.map(lambda x: x[0], spaces.zero_action(1)), jnp)
        second = env.step(state, action, key)
        expected = "(state, obs, reward, terminated), and optionally truncated and then info"
        _check_length(f"{env.name}.step", second, (4, 5, 6), expected)
        _check_obs(env, "step", second[1])
        _check_state(env, first[0], second[0])
        for name, value in zip(("reward", "terminated", "truncated"), second[2:], strict=False):
            if isinstance(value, dict) or value is None or jnp.shape(value) != ():
                got = type(value).__name__ if isinstance(value, dict | None) else f"shape {jnp.shape(value)}"
                raise UsageError(f"{env.name}.step must return a scalar as {name}; got {got}.")
        if second[5:] and not isinstance(second[5], Mapping):
            raise UsageError(f"{env.name}.step must return a dict as info; got {type(second[5]).__name__}.")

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


def _check_obs(env: CompiledEnv, method: str, obs: Tree) -> None:
    root = f"In {env.name}.{method}, obs"
    values = leaves_like(env.spaces.obs, obs, root)
    for (path, leaf), value in zip(named_leaves(env.spaces.obs, root), values, strict=True):
        shape = None if isinstance(value, dict | None) else jnp.asarray(value).shape
        if shape != leaf.shape:
            got = f"is a {type(value).__name__}" if shape is None else f"has shape {shape}"
            raise UsageError(f"{path} {got}, but its space has shape {leaf.shape}. The state comes first, then obs.")
        if leaf.dtype == np.uint8 and jnp.issubdtype(dtype := jnp.asarray(value).dtype, jnp.floating):
            warn_once(
                f"{path} is {dtype}, but its space has bytes, so fractions and numbers outside 0 to 255 are lost. "
                "Give the space a float dtype, or return uint8."
            )


def _check_state(env: CompiledEnv, first: Tree, second: Tree) -> None:
    before: Any = jax.tree.structure(first)
    after = jax.tree.structure(second)
    if before != after:
        raise UsageError(f"{env.name}'s state must keep its structure; reset gives {before} and step gives {after}.")
    for (path, x), y in zip(jax.tree.leaves_with_path(first), jax.tree.leaves(second), strict=True):
        was, now = (f"{a.dtype}{list(a.shape)}" for a in (jnp.asarray(x), jnp.asarray(y)))
        if was != now:
            raise UsageError(
                f"{env.name}'s state{jax.tree_util.keystr(path)} must keep its dtype and shape; "
                f"reset gives {was} and step gives {now}."
            )
