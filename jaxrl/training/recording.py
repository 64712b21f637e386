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
    advance = jax.jit(advance)  # Asking for its shapes and running it then share one trace.
    _, step = jax.eval_shape(lambda: advance(start, jax.tree.map(lambda x: x[0], xs)))
    fields, structure = jax.tree.flatten(step)
    narrow = [index for index, x in enumerate(fields) if _is_narrow(x, step.shape)]

    def packed(current: Tree, x: Tree) -> tuple[Tree, tuple[Array, dict[int, Array]]]:
        current, step = advance(current, x)
        own = dict(enumerate(jax.tree.leaves(step)))
        words = jnp.concatenate([_as_words(own.pop(index)) for index in narrow], 1)
        return current, (words, own)

    end, (words, stored) = jax.lax.scan(packed, start, xs)
    ends = np.cumsum([math.prod(fields[index].shape[1:]) for index in narrow])
    for index, part in zip(narrow, jnp.split(words, ends[:-1], 2), strict=True):
        stored[index] = _from_words(part, fields[index])
    return end, jax.tree.unflatten(structure, [stored[index] for index in range(len(fields))])


def _is_narrow(x: Array, batch_shape: tuple[int, ...]) -> bool:
    is_word = x.dtype in (jnp.float32, jnp.int32, jnp.bool)
    return is_word and x.shape[:1] == batch_shape and 0 < math.prod(x.shape[1:]) <= _NARROW


def _as_words(x: Array) -> Array:
    return (x.astype(jnp.int32) if x.dtype == bool else x.view(jnp.int32)).reshape(len(x), -1)


def _from_words(words: Array, like: Array) -> Array:
    return (words != 0 if like.dtype == bool else words.view(like.dtype)).reshape(len(words), *like.shape)
