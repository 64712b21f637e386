"""A step's results as one array of words, since each array that crosses into a compiled program has a price."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Tree


class Packing:
    """Where the leaves of a tree lie in a `uint32[n, width]`, for leaves of `n` rows with entries of 1 or 4 bytes."""

    def __init__(self, shapes: Tree) -> None:
        self._leaves, self._structure = jax.tree.flatten(shapes)
        self._sizes = [math.prod(x.shape[1:]) for x in self._leaves]
        words = [-(-size * x.dtype.itemsize // 4) for size, x in zip(self._sizes, self._leaves, strict=True)]
        ends = np.cumsum(words).tolist()
        self._columns = [slice(end - width, end) for end, width in zip(ends, words, strict=True)]
        self.shape = jax.ShapeDtypeStruct((self._leaves[0].shape[0], ends[-1]), np.uint32)

    def views(self, words: np.ndarray) -> Tree:
        """On the host: the tree, as arrays that write into `words`."""
        leaves = [
            words[:, columns].view(x.dtype)[:, :size].reshape(len(words), *x.shape[1:])
            for x, size, columns in zip(self._leaves, self._sizes, self._columns, strict=True)
        ]
        return jax.tree.unflatten(self._structure, leaves)

    def unpack(self, words: Array) -> Tree:
        """In a program: the tree."""
        leaves = []
        for x, size, columns in zip(self._leaves, self._sizes, self._columns, strict=True):
            part = jax.lax.bitcast_convert_type(words[:, columns], jnp.uint8 if x.dtype == bool else x.dtype)
            leaves.append(part.reshape(len(words), -1)[:, :size].reshape(x.shape).astype(x.dtype))
        return jax.tree.unflatten(self._structure, leaves)
