"""The change of density under tanh."""

import math

import jax
from jax import Array


def tanh_log_det(u: Array) -> Array:
    """Elementwise `log(1 - tanh(u)^2)`, as `2 (log 2 - u - softplus(-2u))`, which stays exact where tanh saturates."""
    return 2 * (math.log(2) - u - jax.nn.softplus(-2 * u))
