"""A scan that stores each step in one write, where `lax.scan` launches a kernel for each array of it."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Transition, Tree

_NARROW = 64
"""A field with more numbers for each environment is written by itself, and so is not copied out again."""


def record(advance: Callable[[Tree, Tree], tuple[Tree, Transition]], start: Tree, xs: Tree) -> tuple[Tree, Transition]:
    """`lax.scan(advance, start, xs)`, with the narrow fields of a step side by side in one array of 32-bit words."""
    packed: dict[int, jax.ShapeDtypeStruct] = {}  # The narrow fields, by their place among a step's leaves.

    def turn(current: Tree, x: Tree) -> tuple[Tree, Tree]:
        current, step = advance(current, x)
        fields, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, step))
        packed.update({i: jax.ShapeDtypeStruct(x.shape, x.dtype) for i, x in enumerate(fields) if _is_narrow(x, step)})
        words = jnp.concatenate([_as_words(fields[i]) for i in packed], 1)
        others = [jnp.zeros(0) if i in packed else x for i, x in enumerate(fields)]
        return current, (words, jax.tree.unflatten(structure, others))

    end, (words, trajectory) = jax.lax.scan(turn, start, xs)
    fields, structure = jax.tree.flatten(trajectory)
    ends = np.cumsum([math.prod(x.shape[1:]) for x in packed.values()])
    for (i, like), part in zip(packed.items(), jnp.split(words, ends[:-1], 2), strict=True):
        fields[i] = _from_words(part, like)
    return end, jax.tree.unflatten(structure, fields)


def _is_narrow(x: Array, step: Transition) -> bool:
    is_word = x.dtype in (jnp.float32, jnp.int32, jnp.bool)
    return is_word and x.shape[:1] == step.shape and 0 < math.prod(x.shape[1:]) <= _NARROW


def _as_words(x: Array) -> Array:
    return (x.astype(jnp.int32) if x.dtype == bool else x.view(jnp.int32)).reshape(len(x), -1)


def _from_words(words: Array, like: jax.ShapeDtypeStruct) -> Array:
    return (words != 0 if like.dtype == bool else words.view(like.dtype)).reshape(len(words), *like.shape)
