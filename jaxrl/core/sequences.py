"""Between the flat samples that a loss holds and the `[B, T]` that a network with two batch axes reads."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.core.types import Tree
from jaxrl.errors import UsageError


def as_sequences(name: str, shape: tuple[int, ...], inputs: Tree) -> Tree:
    """`[B * T, ...] -> [B, T, ...]`, for a batch of this shape."""
    if len(shape) != 2:
        raise UsageError(
            f"Network {name!r} reads whole sequences, [B, T], and the batch has the shape {shape}. Do not flatten "
            "it, and shuffle with Epochs(..., sequences=True)."
        )

    def split(x: Any) -> Any:
        if jnp.shape(x)[:1] != (math.prod(shape),):
            raise UsageError(
                f"Network {name!r} reads whole sequences, so a loss must give it each of the batch's {shape} samples "
                f"once, in order and along one axis; got an input of shape {jnp.shape(x)}."
            )
        return jnp.reshape(x, shape + jnp.shape(x)[1:])

    return jax.tree.map(split, inputs)


def as_samples(name: str, shape: tuple[int, ...], output: Any) -> Any:
    """`[B, T, ...] -> [B * T, ...]`, for arrays and distributions."""
    size = math.prod(shape)

    def merge(x: Any) -> Any:
        return jnp.reshape(x, (size, *jnp.shape(x)[2:])) if jnp.shape(x)[:2] == shape else x

    def flatten(part: Any) -> Any:
        before, flat = _shape(part), jax.tree.map(merge, part)  # A distribution may hold arrays that it broadcasts.
        if before[:2] != shape:
            raise UsageError(f"Network {name!r} was given {shape} samples, and returned an output of shape {before}.")
        if _shape(flat) != (size, *before[2:]):
            raise UsageError(
                f"Network {name!r} returned a {type(part).__name__} whose batch axes cannot be joined. Return "
                "rl.diagonal_normal(loc, scale) for a Gaussian, or give each of its arrays both axes."
            )
        return flat

    return jax.tree.map(flatten, output, is_leaf=lambda x: hasattr(x, "batch_shape"))


def _shape(part: Any) -> tuple[int, ...]:
    shape = part.batch_shape if hasattr(part, "batch_shape") else jnp.shape(part)
    return tuple(next(iter(shape.values())) if isinstance(shape, dict) else shape)
