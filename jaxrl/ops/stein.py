"""The direction in which Stein variational gradient descent moves particles."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.shapes import expecting
from jaxrl.ops.kernels import RBF, Kernel

MEDIAN_RBF = RBF()


def stein_direction(fixed: Array, updated: Array, score: Array, kernel: Kernel = MEDIAN_RBF) -> Array:
    """`phi_i = mean_j [k(x_j, y_i) grad log p(x_j) + grad_x k(x_j, y_i)]` (Liu and Wang 2016, eq. 8).

    Args:
        fixed: `[..., Kx, D]`, the particles `x` that estimate the expectation.
        updated: `[..., Ky, D]`, the particles `y` to move.
        score: `[..., Kx, D]`, the gradient of the target's log-density at `fixed`.
        kernel: A function of two points `[D]`. An `RBF` adapts its bandwidth to each leading index.

    Returns:
        `[..., Ky, D]`.
    """

    def direction(fixed: Array, updated: Array, score: Array) -> Array:
        k = kernel.adapt(fixed, updated) if hasattr(kernel, "adapt") else kernel
        similarity, repulsion = jax.vmap(jax.vmap(jax.value_and_grad(k), (0, None)), (None, 0))(fixed, updated)
        return (similarity @ score + jnp.sum(repulsion, axis=1)) / len(fixed)

    with expecting("stein_direction takes fixed and score of shape [..., Kx, D], and updated of shape [..., Ky, D]"):
        chex.assert_equal_shape([fixed, score])
        chex.assert_shape([fixed, updated], (..., None, *fixed.shape[-1:]))
    return jnp.vectorize(direction, signature="(x,d),(y,d),(x,d)->(y,d)")(fixed, updated, score)
