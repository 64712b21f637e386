"""Brings recorded observations and actions from an environment's own units into the agent's forms."""

import math

import numpy as np

from jaxrl.core import Choice, Range, Spaces, Tree
from jaxrl.envs.codec import _action_plan, _count_from_zero
from jaxrl.envs.gym.copies import as_bytes
from jaxrl.envs.nests import leaves_like, named_leaves, rebuild
from jaxrl.errors import UsageError


def encode_observations(spaces: Spaces, obs: Tree, name: str) -> Tree:
    """`[N, ...]` observations."""
    encoded = []
    for path, leaf, x in _columns(spaces.obs, obs, name):
        if isinstance(leaf, Choice):
            encoded.append(_count_from_zero(path, leaf, x, np))
            continue
        with np.errstate(over="ignore", invalid="ignore"):
            encoded.append(as_bytes(x, path) if leaf.dtype == np.uint8 else x.astype(leaf.dtype, copy=False))
    return rebuild(spaces.obs, iter(encoded))


def encode_actions(spaces: Spaces, action: Tree, name: str) -> tuple[Tree, np.ndarray]:
    """The inverse of `decode_action` for `[N, ...]` actions, and the share of each row that had to be clipped."""
    columns = _columns(spaces.action, action, name)
    parts: dict[str, list[np.ndarray]] = {}
    clipped = np.zeros(len(columns[0][2]))
    for (path, leaf, x), part in zip(columns, _action_plan(spaces, True), strict=True):
        flat = len(x), math.prod(leaf.shape)
        if isinstance(leaf, Choice):
            parts.setdefault("discrete", []).append(_count_from_zero(path, leaf, x, np).reshape(flat))
            continue
        inside = np.where(np.isfinite(x), np.clip(x, part.low, part.high), np.nan)
        outside = np.abs(x - inside) > 1e-4 * part.scale  # type: ignore[operator]
        clipped += outside.reshape(flat).sum(1) / spaces.action_size
        with np.errstate(over="ignore"):
            scaled = ((inside - part.offset) / part.scale).astype(np.float32)
        parts.setdefault("continuous", []).append(scaled.reshape(flat))
    joined = {key: np.concatenate(arrays, 1) for key, arrays in parts.items()}
    if len(joined) == 2:
        return joined, clipped
    return joined["discrete"][:, 0] if spaces.discrete else joined.popitem()[1], clipped


def arrays(nest: Tree, value: Tree, name: str) -> Tree:
    """`value` as arrays `[N, ...]` of the shapes that a nest of spaces calls for, still in its own units."""
    return rebuild(nest, (x for _, _, x in _columns(nest, value, name)))


def numbers(value: object, name: str, shape: tuple[int, ...] = ()) -> np.ndarray:
    """`value` as `[N, *shape]`. A single number may come with or without an axis of its own."""
    try:
        x = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} must be an array of numbers with one row for each step. {error}") from error
    if x.dtype.kind not in "biuf" or not x.ndim:
        given = type(value).__name__ if not x.ndim else x.dtype
        raise UsageError(f"{name} must be an array of numbers with one row for each step; got {given}.")
    if x.shape[1:] != shape and (math.prod(x.shape[1:]), math.prod(shape)) != (1, 1):
        raise UsageError(f"{name} has shape {x.shape}; expected one row of shape {shape} for each step.")
    return x.reshape(len(x), *shape)


def _columns(nest: Tree, value: Tree, name: str) -> list[tuple[str, Range | Choice, np.ndarray]]:
    pairs = zip(named_leaves(nest, name), leaves_like(nest, value, name), strict=True)
    columns = [(path, leaf, numbers(x, path, leaf.shape)) for (path, leaf), x in pairs]
    if len({len(x) for _, _, x in columns}) > 1:
        raise UsageError(f"The parts of {name} differ in length: { {path: len(x) for path, _, x in columns} }.")
    return columns
