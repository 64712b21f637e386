"""Shuffling without a sort."""

import math

import jax
import jax.numpy as jnp
from jax import Array

_ROUNDS = 4  # With three, neighbors stay neighbors a tenth more often than by chance.


def permutations(key: Array, count: int, size: int) -> Array:
    """`count` independent permutations of `range(size)`, shaped `[count, size]`.

    The indices are laid out on a grid whose rows and columns are rotated in turn by random offsets: a Feistel
    network (Black and Rogaway 2002), so a true permutation. On a CPU, sorting 2,048 random keys four times
    costs about a quarter of a PPO iteration. Sizes with no squarish grid are sorted.
    """
    rows = next(n for n in range(math.isqrt(size), 0, -1) if size % n == 0)
    columns = size // rows
    if rows < 16:
        return jax.vmap(lambda key: jax.random.permutation(key, size))(jax.random.split(key, count))

    def shuffle(offsets: Array) -> Array:
        row, column = jnp.divmod(jnp.arange(size, dtype=jnp.uint32), columns)
        for offset in offsets:
            column = (column + offset[row]) % columns
            row = (row + offset[rows + column]) % rows
        return (row * columns + column).astype(jnp.int32)

    return jax.vmap(shuffle)(jax.random.bits(key, (count, _ROUNDS, rows + columns), jnp.uint32) >> 1)
