"""Converts between an environment's own units and the agent's forms, in NumPy or under `jit`."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.core import Choice, Range, Spaces, Tree
from jaxrl.envs.gym.copies import as_bytes
from jaxrl.envs.nests import leaves_like, named_leaves, rebuild
from jaxrl.errors import UsageError


def encode_obs(spaces: Spaces, obs: Tree, xp: Any = np) -> Tree:
    """An observation with any leading batch shape, in the agent's form: cast, and with choices counted from 0.

    With `xp=np` the result shares no memory with `obs`, and a choice or a byte outside its space is an error.
    In a single observation, a part that is one number may have any number of axes.
    """
    plan, arrays = _obs_plan(spaces), []
    for (path, leaf, dtype), value in zip(plan, leaves_like(spaces.obs, obs, "obs"), strict=True):
        try:
            checked = isinstance(leaf, Choice) or (xp is np and dtype == np.uint8)
            x = xp.array(value, None if checked else dtype)
        except (TypeError, ValueError) as error:
            raise UsageError(f"{path} must be an array of shape {leaf.shape}; got {type(value).__name__}.") from error
        arrays.append(x)
    batch = _batch_shape(plan, arrays)
    for i, ((path, leaf, dtype), x) in enumerate(zip(plan, arrays, strict=True)):
        if x.shape != batch + leaf.shape:
            if batch or not x.size == math.prod(leaf.shape) == 1:
                after = f" after the batch axes {batch}" if batch and i else ""
                raise UsageError(f"{path} has shape {x.shape}, but its space has shape {leaf.shape}{after}.")
            x = x.reshape(leaf.shape)
        if isinstance(leaf, Choice):
            x = _count_from_zero(path, leaf, x, xp)
        arrays[i] = as_bytes(x, path) if xp is np and dtype == np.uint8 else x
    return rebuild(spaces.obs, iter(arrays))


def decode_obs(spaces: Spaces, obs: Tree) -> Tree:
    """The inverse of `encode_obs`, in NumPy and with the dtypes of the space. The result is a copy."""

    def decode(leaf: Range | Choice, x: np.ndarray) -> np.ndarray:
        return np.array(x + leaf.start, leaf.start.dtype) if isinstance(leaf, Choice) else np.array(x, leaf.low.dtype)

    return jax.tree.map(decode, spaces.obs, jax.tree.map(np.asarray, obs))


def decode_action(spaces: Spaces, action: Tree, xp: Any = np) -> Tree:
    """An agent's action with any leading batch shape, as a member of the environment's action space.

    Between two finite bounds, -1 and 1 are the bounds. Otherwise the scale is 1, and 0 is the finite bound if
    there is one. With `xp=np` the dtypes are exactly the space's; with `xp=jnp` they are the nearest that JAX has.
    """
    return rebuild(spaces.action, iter(decode_leaves(spaces, action, xp)))


def decode_leaves(spaces: Spaces, action: Tree, xp: Any = np) -> list[Any]:
    """The leaves of `decode_action`."""
    return _decoded(_action_plan(spaces, xp is np or jax.dtypes.canonicalize_dtype(float) == np.float64), xp, action)


def batch_decoder(spaces: Spaces, n: int) -> Callable[[Tree], list[np.ndarray]]:
    """`decode_leaves` for `n` actions. Each call of NumPy has a price, which doubles if it must broadcast."""
    space, plan = spaces.action, _action_plan(spaces, True)
    if isinstance(space, Choice) and not space.shape:
        options = _decoded(plan, np, np.arange(space.n.item()))[0]
        return lambda action: [options.take(np.asarray(action, np.intp), mode="clip")]

    def repeated(part: _Part) -> _Part:
        return _Part._make(np.full((n, *part.shape), x) if isinstance(x, np.ndarray | np.generic) else x for x in part)

    general = functools.partial(_decoded, list(map(repeated, plan)), np)
    is_vector = isinstance(space, Range) and len(space.shape) == 1 and space.low.dtype == np.float32
    if not (is_vector and (plan[0].scale == space.high).all() and (space.low == -space.high).all()):
        return general
    low, high, scale = (np.full((n, *space.shape), x, np.float32) for x in (-1, 1, space.high))

    def symmetric(action: np.ndarray) -> list[np.ndarray]:
        """With no offset there is one rounding, so float32 gives the same numbers as float64."""
        is_usual = action.dtype == np.float32 and action.shape == scale.shape
        return [np.minimum(np.maximum(action, low), high) * scale] if is_usual else general(action)

    return symmetric


def _decoded(plan: list["_Part"], xp: Any, action: Tree) -> list[Any]:
    decoded = []
    for key, width, columns, shape, scale, offset, low, high, dtype in plan:
        x = xp.asarray(action if key is None else action[key], offset.dtype)
        if width is not None:
            if x.shape[-1:] != (width,):
                raise UsageError(f"The agent's action has shape {x.shape}, but its last axis must be {width}.")
            if shape != (width,):
                x = x[..., columns].reshape(x.shape[:-1] + shape)
        elif shape:  # The agent's one choice has no axis of its own, but the space's has.
            x = x.reshape(x.shape + shape)
        x = x + offset if scale is None else x * scale + offset
        if scale is not None and dtype.kind != "f":
            x = xp.rint(x)
        x = xp.minimum(xp.maximum(x, low), high).astype(dtype)
        # A lone choice stays a NumPy scalar, which can be a dict key; a Box only contains arrays.
        decoded.append(x if scale is None or shape else xp.asarray(x))
    return decoded


@functools.lru_cache(maxsize=64)
def _obs_plan(spaces: Spaces) -> list[tuple[str, Range | Choice, np.dtype]]:
    return [(path, leaf, leaf.dtype) for path, leaf in named_leaves(spaces.obs, "obs")]


def _batch_shape(plan: list[tuple[str, Range | Choice, np.dtype]], arrays: list[Any]) -> tuple[int, ...]:
    """That of the first part. A batch of one is no batch unless every part has it."""
    shapes = [x.shape[: max(x.ndim - len(leaf.shape), 0)] for (_, leaf, _), x in zip(plan, arrays, strict=True)]
    return () if math.prod(shapes[0]) == 1 and len(set(shapes)) > 1 else shapes[0]


def _count_from_zero(path: str, leaf: Choice, x: Any, xp: Any) -> Any:
    if xp is not np:
        return x.astype(np.int32) - leaf.start.astype(np.int32)
    if x.dtype.kind not in "biuf":
        raise UsageError(f"{path} must hold integers; got {x.dtype}.")
    index = x - leaf.start.astype(np.int64)
    valid = (index >= 0) & (index < leaf.n)
    if index.dtype.kind == "f":
        valid &= index == np.rint(index)
    if not valid.all():
        value, start, n = (np.broadcast_to(a, x.shape)[~valid][0].item() for a in (x, leaf.start, leaf.n))
        raise UsageError(f"{path} holds {value}, but its space has the integers {start} to {start + n - 1}.")
    return np.asarray(index, np.int32)


class _Part(NamedTuple):
    """One leaf of the action space: `clip(offset + scale * action[key][..., columns], low, high)`."""

    key: str | None
    width: int | None
    columns: slice
    shape: tuple[int, ...]
    scale: np.ndarray | None
    offset: np.ndarray
    low: np.ndarray
    high: np.ndarray
    dtype: np.dtype


@functools.lru_cache(maxsize=64)
def _action_plan(spaces: Spaces, wide: bool) -> list[_Part]:
    """`wide` says whether 64-bit dtypes exist."""
    mixed = bool(spaces.action_size and spaces.choices)
    widths = {"continuous": spaces.action_size, "discrete": len(spaces.choices)}
    used, plan = dict.fromkeys(widths, 0), []
    for leaf in jax.tree.leaves(spaces.action):
        key = "continuous" if isinstance(leaf, Range) else "discrete"
        columns = slice(used[key], used[key] + math.prod(leaf.shape))
        used[key] = columns.stop
        dtype = (leaf.low if isinstance(leaf, Range) else leaf.start).dtype
        dtype = dtype if wide or dtype.itemsize < 8 else np.dtype(f"{dtype.kind}4")
        if isinstance(leaf, Range):
            numbers = _range_numbers(leaf, dtype, np.dtype(np.float64 if wide else np.float32))
        else:
            start, last = (np.array(x, np.int64 if wide else np.int32) for x in (leaf.start, leaf.start + leaf.n - 1))
            numbers = None, start, start, last
        width = None if spaces.discrete else widths[key]
        plan.append(_Part(key if mixed else None, width, columns, leaf.shape, *numbers, dtype))
    return plan


def _range_numbers(leaf: Range, dtype: np.dtype, real: np.dtype) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
    """The scale, offset and bounds in `real`, the dtype of the arithmetic, for a result of `dtype`."""
    has_low, has_high = leaf.finite
    low, high = np.where(has_low, leaf.low.astype(float), 0), np.where(has_high, leaf.high.astype(float), 0)
    both = has_low & has_high
    scale = np.where(both & (high > low), (high - low) / 2, 1)
    offset = np.where(both, (low + high) / 2, low + high)

    limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(np.uint8 if dtype.kind == "b" else dtype)
    smallest, largest = (float(x) if dtype.kind == "f" else x for x in (limits.min, limits.max))
    # Python's ints and floats compare exactly, so a bound that `real` cannot hold can be moved inward.
    exact = [np.array(np.clip(x.astype(object), smallest, largest), object) for x in (leaf.low, leaf.high)]
    lower, upper = (x.astype(real) for x in exact)
    with np.errstate(over="ignore"):
        lower = np.where(lower.astype(object) < exact[0], np.nextafter(lower, real.type(np.inf)), lower)
        upper = np.where(upper.astype(object) > exact[1], np.nextafter(upper, real.type(-np.inf)), upper)
    return scale.astype(real), offset.astype(real), lower, upper
