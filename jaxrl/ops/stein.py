"""The direction in which Stein variational gradient descent moves particles."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.errors import UsageError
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

    if jnp.shape(score) != jnp.shape(fixed):
        raise UsageError(f"score has shape {jnp.shape(score)}; expected that of fixed, {jnp.shape(fixed)}.")
    return jnp.vectorize(direction, signature="(x,d),(y,d),(x,d)->(y,d)")(fixed, updated, score)
