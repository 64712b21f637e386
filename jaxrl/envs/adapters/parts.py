"""What the adapters of compiled suites have in common."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Box, Dict

from jaxrl.core import Tree
from jaxrl.errors import unknown


def task_of(name: str, tasks: Iterable[str]) -> str:
    """The part of an id after its prefix, or an error that suggests the nearest id."""
    prefix, _, task = name.partition("/")
    if task not in (tasks := list(tasks)):
        raise unknown("environment", name, [f"{prefix}/{known}" for known in tasks])
    return task


def with_changes(params: Any, changes: Mapping[str, Any], owner: str) -> Any:
    """A dataclass of parameters with some fields replaced."""
    fields = [field.name for field in dataclasses.fields(params)]
    for name in changes.keys() - fields:
        raise unknown(f"parameter of {owner}", name, fields)
    return dataclasses.replace(params, **changes)


def space_of(obs: Tree) -> gymnasium.Space:
    """The space of all arrays, or dicts of arrays, with these shapes and dtypes."""
    if isinstance(obs, Mapping):
        return Dict({name: space_of(part) for name, part in obs.items()})
    if obs.dtype == bool:
        return Box(0, 1, obs.shape, bool)  # type: ignore[arg-type]
    if np.issubdtype(obs.dtype, np.integer):
        return Box(np.iinfo(obs.dtype).min, np.iinfo(obs.dtype).max, obs.shape, obs.dtype)
    return Box(-np.inf, np.inf, obs.shape, obs.dtype)


def raw_key(key: jax.Array) -> jax.Array:
    """The same key as two integers. Suites keep keys in their states, beside ones that they made in that form."""
    return jax.random.key_data(key)


def unwrap(env: Any, inner: str) -> tuple[Any, list[Any]]:
    """The innermost environment and its wrappers, innermost first. Each holds the next as the attribute `inner`."""
    wrappers: list[Any] = []
    while inner in vars(env) and hasattr(getattr(env, inner), "step"):
        wrappers.insert(0, env)
        env = getattr(env, inner)
    return env, wrappers


def rewrap(env: Any, wrappers: Sequence[Any], inner: str, without: Collection[str] = ()) -> Any:
    """`env` in copies of the wrappers, except those whose classes are named in `without`."""
    for wrapper in wrappers:
        if not any(kind.__name__ in without for kind in type(wrapper).__mro__):
            env = changed(wrapper, **{inner: env})
    return env


def changed(thing: Any, **attributes: Any) -> Any:
    """A shallow copy with other attributes. `copy.copy` would recurse in a wrapper that forwards attributes."""
    twin = object.__new__(type(thing))
    vars(twin).update(vars(thing), **attributes)
    return twin
