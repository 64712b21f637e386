"""Spreads returns over the evenly spaced `atoms`, `[N]`, of a categorical critic. Each result sums to 1."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Float
from jaxrl.cpu import platform


def project(values: Array, probs: Array, atoms: Array) -> Array:
    """`[..., M], [..., M] -> [..., N]`: each value's mass, split between its two nearest atoms so as to keep the mean.

    It is C51's projection (Bellemare et al. 2017, eq. 7). A value beyond the atoms counts as the outermost one.
    """
    last = len(atoms) - 1

    def one(values: Array, probs: Array) -> Array:
        position = jnp.clip((values - atoms[0]) * (last / (atoms[-1] - atoms[0])), 0, last)
        below = jnp.minimum(position.astype(int), last - 1)
        upper = probs * (position - below)
        if not platform.on_cpu():  # There a scatter adds in no fixed order, so a run would not repeat.
            above = jnp.arange(len(atoms)) - below[:, None]
            return jnp.sum(jnp.where(above == 0, (probs - upper)[:, None], jnp.where(above == 1, upper[:, None], 0)), 0)
        return jnp.zeros(len(atoms), upper.dtype).at[below].add(probs - upper).at[below + 1].add(upper)

    return jnp.vectorize(one, signature="(m),(m)->(n)")(values, probs)


def gaussian_bins(value: Array, atoms: Array, *, sigma: Float = 0.75) -> Array:
    """`[...] -> [..., N]`: the mass that a Gaussian around each value has in each atom's bin (Imani and White 2018).

    `sigma` is in units of the atoms' spacing. A value beyond the atoms counts as the outermost one.
    """
    last = len(atoms) - 1
    position = jnp.clip((value - atoms[0]) * (last / (atoms[-1] - atoms[0])), 0, last)
    below = jax.lax.erf((jnp.arange(last + 2) - 0.5 - position[..., None]) / (sigma * 2**0.5))
    return jnp.diff(below) / (below[..., -1:] - below[..., :1])
