"""Minima and maxima whose gradients survive compilation."""

import jax
import jax.numpy as jnp
from jax import Array


def smallest(x: Array, axis: int) -> Array:
    """`jnp.min(x, axis)`, with the whole gradient going to the first entry that attains it.

    The gradient of `jnp.min` finds that entry by comparing `x` with the result. On a CPU the compiler may compute `x`
    twice with different rounding, and then the comparison fails: for two critics that are elementwise formulas, a
    tenth of the samples got a wrong gradient. An index is computed once.
    """
    x = jnp.asarray(x)
    chosen = jax.nn.one_hot(jnp.argmin(x, axis), x.shape[axis], axis=axis, dtype=bool)
    return jnp.sum(jnp.where(chosen, x, 0), axis, dtype=x.dtype)


@jax.custom_jvp
def computed_once(x: Array) -> Array:
    """`x`, with the same bits for everything that reads it.

    The compiler cannot merge a sort into its readers. It can remove `optimization_barrier` before it merges.
    """
    return jax.lax.sort(jnp.stack([x, x], -1), is_stable=False)[..., 0]


computed_once.defjvps(lambda tangent, result, x: tangent)
