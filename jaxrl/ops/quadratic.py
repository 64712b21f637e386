"""Action values that are quadratic in the action."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.errors import UsageError


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class QuadraticQ:
    """`Q(a) = value - |L^T (a - mean)|^2 / 2` (Gu et al. 2016, sec. 4). Call it on actions `[B, D]`.

    Attributes:
        value: `[B]`, the maximum.
        mean: `[B, D]`, the greedy action.
        entries: `[B, D (D + 1) / 2]`, the lower triangle of `L` by rows, with the logarithm of its diagonal.
    """

    value: Array
    mean: Array
    entries: Array

    @property
    def cholesky(self) -> Array:
        """`L`, `[B, D, D]`. The precision matrix is `L L^T`."""
        *batch, size = jnp.shape(self.mean)
        rows, columns = np.tril_indices(size)
        if jnp.shape(self.entries) != (*batch, len(rows)) or jnp.shape(self.value) != tuple(batch):
            raise UsageError(
                f"QuadraticQ got value {jnp.shape(self.value)} and entries {jnp.shape(self.entries)}; a mean of shape "
                f"{jnp.shape(self.mean)} needs value {tuple(batch)} and entries {(*batch, len(rows))}."
            )
        lower = jnp.zeros((*batch, size, size), self.entries.dtype).at[..., rows, columns].set(self.entries)
        diagonal = np.arange(size)
        return lower.at[..., diagonal, diagonal].set(jnp.exp(lower[..., diagonal, diagonal]))

    def __call__(self, action: Array) -> Array:
        """`Q(action)`, `[B]`."""
        projected = jnp.sum(self.cholesky * (action - self.mean)[..., None], axis=-2)
        return self.value - 0.5 * jnp.sum(jnp.square(projected), axis=-1)
