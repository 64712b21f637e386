"""Initializers from a number, an array or a name."""

import math
from collections.abc import Sequence
from typing import Any

import haiku as hk
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.errors import UsageError, unknown


def initializer(value: float | np.ndarray | Array | str) -> hk.initializers.Initializer:
    """A Haiku initializer: a number to fill with, an array of exactly the right shape, or a name.

    With `fan_in = prod(shape[:-1])`, "normal" has the standard deviation `sqrt(2 / (fan_in + shape[-1]))` and
    "normal-relu" has `sqrt(2 / fan_in)`, both capped at 0.1.
    """
    if isinstance(value, str) and value not in ("normal", "normal-relu"):
        raise unknown("initializer", value, ["normal", "normal-relu"])

    def init(shape: Sequence[int], dtype: Any) -> Array:
        if not isinstance(value, str):
            if np.shape(value) not in ((), tuple(shape)):
                raise UsageError(f"The initial array has shape {np.shape(value)}; the parameter has {tuple(shape)}.")
            return jnp.full(shape, value, dtype)
        if not jnp.issubdtype(dtype, jnp.floating):
            raise UsageError(f"The {value!r} initializer needs a float dtype; got {jnp.dtype(dtype)}.")
        fan = math.prod(shape[:-1]) + (shape[-1] if shape and value == "normal" else 0)
        return hk.initializers.RandomNormal(min(0.1, math.sqrt(2 / fan)))(shape, dtype)

    return init
