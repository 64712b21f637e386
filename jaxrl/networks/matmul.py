"""`x @ w` for dense layers. On a CPU it is rearranged into the forms that plain XLA runs fastest there."""

import functools
import operator

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxrl.core.sharding import device_count
from jaxrl.cpu import platform

# A layer with up to this many inputs or outputs is bound by memory, and gains nothing from bfloat16.
_NARROW = 4
# With fewer, a weight's gradient is cheap as it is. Rearranging it under vmap aborts jaxlib 0.10 if `x` has a side
# of 3 or less.
_MANY_ROWS = 64
# Before 0.11, XLA's fast CPU kernels take no transposed left operand, which is what a weight's gradient has.
_COPY_TRANSPOSE = jax.__version_info__ < (0, 11)


def matmul(x: Array, w: Array) -> Array:
    """`[B, inputs], [inputs, outputs] -> [B, outputs]`, at the precision of the network that is running."""
    if not platform.on_cpu() or x.shape[1:] != w.shape[:1] or not x.dtype == w.dtype == jnp.float32:
        return x @ w
    if w.size:
        # Gives each member of an ensemble its own `x`. With a shared one, the gradient transposes every activation.
        x = jnp.where(True, x, jax.lax.stop_gradient(w[0, 0]))
    if jax.config.jax_default_matmul_precision == "bfloat16" and min(w.shape) > _NARROW:  # type: ignore[attr-defined]
        return _rounded(x, w)
    return _arranged(x, w)


@jax.custom_jvp
def _arranged(x: Array, w: Array) -> Array:
    return x @ w


# Reverse mode transposes this rule, so it is written for what that gives. A custom VJP would say it more directly, but
# would forbid forward mode. A barrier keeps XLA from folding a transpose back into its matmul.
def _along_w(dw: Array, x: Array, w: Array) -> Array:
    if len(x) < _MANY_ROWS * device_count() or len(w) <= _NARROW:
        return x @ dw
    if 1 < w.shape[1] <= _NARROW:
        return jnp.einsum("bi,oi->bo", x, jax.lax.optimization_barrier(dw.T))
    if _COPY_TRANSPOSE and w.shape[1] > _NARROW and len(x) <= 512 and x.size <= 2**16:  # Larger ones miss the cache.
        return jnp.einsum("ib,io->bo", jax.lax.optimization_barrier(x.T), dw)
    return x @ dw


@functools.partial(_arranged.defjvp, symbolic_zeros=True)
def _tangent(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (x, w), (dx, dw) = primals, tangents
    moving = [] if type(dx) is SymbolicZero else [dx @ w]
    moving += [] if type(dw) is SymbolicZero else [_along_w(dw, x, w)]
    return _arranged(x, w), functools.reduce(operator.add, moving)


def _bfloat16(a: Array, b: Array) -> Array:
    """XLA's CPU backend takes its bfloat16 kernels only for operands of that type."""
    a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return jnp.matmul(a, b, precision="default", preferred_element_type=jnp.float32)


_rounded = jax.custom_vjp(_bfloat16)
_rounded.defvjp(
    lambda x, w: (_bfloat16(x, w), (x, w)), lambda saved, g: (_bfloat16(g, saved[1].T), _bfloat16(saved[0].T, g))
)
