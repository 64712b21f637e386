"""Walks dicts and tuples in the order of `jax.tree.leaves`, for processes that have not imported JAX."""

from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium

from jaxrl.errors import UsageError


def nest_of(space: gymnasium.Space) -> Any:
    """`space` with plain dicts and tuples in place of `Dict` and `Tuple`."""
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: nest_of(part) for key, part in space.spaces.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(map(nest_of, space.spaces))
    return space


def named_leaves(nest: Any, path: str) -> list[tuple[str, Any]]:
    """Each leaf after the expression that reaches it, such as `obs['arm'][0]`."""
    if not isinstance(nest, dict | tuple):
        return [(path, nest)]
    keys = sorted(nest) if isinstance(nest, dict) else range(len(nest))
    return [pair for key in keys for pair in named_leaves(nest[key], f"{path}[{key!r}]")]


def leaves_like(nest: Any, value: Any, path: str) -> list[Any]:
    """The parts of `value` that stand where `nest` has leaves."""
    keys: Any
    if isinstance(nest, dict):
        keys = sorted(nest)
        if not isinstance(value, Mapping) or value.keys() != nest.keys():
            raise UsageError(f"{path} must be a dict with the keys {keys}, as its space says; got {_outline(value)}.")
    elif isinstance(nest, tuple):
        keys = range(len(nest))
        if not isinstance(value, tuple | list) or len(value) != len(nest):
            raise UsageError(f"{path} must be a tuple of {len(nest)}, as its space says; got {_outline(value)}.")
    else:
        return [value]
    return [leaf for key in keys for leaf in leaves_like(nest[key], value[key], f"{path}[{key!r}]")]


def rebuild(nest: Any, leaves: Iterator[Any]) -> Any:
    """`nest` with its leaves replaced. Dicts keep their order, which an environment may rely on."""
    if isinstance(nest, dict):
        parts = {key: rebuild(nest[key], leaves) for key in sorted(nest)}
        return {key: parts[key] for key in nest}
    if isinstance(nest, tuple):
        return tuple([rebuild(part, leaves) for part in nest])
    return next(leaves)


def _outline(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"the keys {list(value)}"
    return f"{len(value)} items" if isinstance(value, tuple | list) else type(value).__name__
