"""Dense layers, convolutions, their gradients and plain sums are all one sum of products of two views."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, Literal

from jaxrl.cpu.kernels.nest import Nest
from jaxrl.cpu.kernels.views import View, Views, whole
from jaxrl.cpu.work import CONVOLUTIONS, PRODUCTS

_ONE = Literal(np.float32(1), jax.core.ShapedArray((), np.float32))


class Product(NamedTuple):
    """`a * b`, summed over all but the first `rank` axes."""

    a: View
    b: View
    rank: int
    bfloat16: bool = False

    def transposed(self, permutation: tuple[int, ...]) -> "Product":
        axes = [*permutation, *range(self.rank, len(self.a.shape))]
        return self._replace(a=self.a.taking(axes), b=self.b.taking(axes))

    def nest(self) -> Nest:
        """Its result has no axes of size 1."""
        axes = [axis for axis, size in enumerate(self.a.shape) if size > 1]
        a, b, rank = self.a.taking(axes), self.b.taking(axes), sum(axis < self.rank for axis in axes)
        return Nest(a.shape[:rank], a.shape[rank:], (a.access(), b.access()), bfloat16=self.bfloat16)


def product_of(equation: Any, views: Views, makers: dict[Any, JaxprEqn]) -> Product | None:
    """None if it is something else, or is not in float32. `makers` defines each variable that is read once."""
    name, params = equation.primitive.name, equation.params
    if name not in (*PRODUCTS, "reduce_sum") or not is_float32(equation.outvars[0]):
        return None
    operands = [views.of(x) for x in equation.invars]
    if not all(is_float32(x.base) for x in operands) or isinstance(params.get("precision"), lax.DotAlgorithm):
        return None
    if name == "reduce_sum":
        return _sum(*_factors(equation.invars[0], views, makers), params["axes"])
    if len(dtypes := {x.aval.dtype.name for x in equation.invars}) > 1:
        return None
    if name == "dot_general":
        product = _dot(operands[0], operands[1], params["dimension_numbers"])
    elif _is_grouped(params) or _needs_padding(params):
        return None
    else:
        product = _convolution(operands[0], operands[1], equation.outvars[0].aval.shape, **params)
    return product._replace(bfloat16=dtypes == {"bfloat16"})


def is_float32(x: Any) -> bool:
    return getattr(x.aval, "dtype", None) == jnp.float32 and x.aval.size > 0


def _dot(a: View, b: View, numbers: Any) -> Product:
    (summed_a, summed_b), (batch_a, batch_b) = numbers
    free_a = [axis for axis in range(len(a.shape)) if axis not in (*summed_a, *batch_a)]
    free_b = [axis for axis in range(len(b.shape)) if axis not in (*summed_b, *batch_b)]
    a, b = a.taking([*batch_a, *free_a, *summed_a]), b.taking([*batch_b, *free_b, *summed_b])
    batch, own = len(batch_a), len(batch_a) + len(free_a)
    shape, rank = a.shape[:own] + b.shape[batch:], own + len(free_b)
    a, b = (
        a.along(shape, [*range(own), *range(rank, len(shape))]),
        b.along(shape, [*range(batch), *range(own, len(shape))]),
    )
    return Product(a, b, rank)


def _factors(x: Any, views: Views, makers: dict[Any, JaxprEqn]) -> tuple[View, View]:
    """Two views whose product is `x`, so that a sum of products or of squares need not store them."""
    shape, maker = x.aval.shape, None if isinstance(x, Literal) else makers.get(x)
    is_product = maker and (maker.primitive.name in ("mul", "square") or maker.params == {"y": 2})
    pair = [maker.invars[0], maker.invars[-1]] if maker and is_product and all(map(is_float32, maker.invars)) else None
    a, b = (
        view.along(shape, range(len(shape))) for view in (map(views.of, pair) if pair else (whole(_ONE), views.of(x)))
    )
    return a, b


def _sum(a: View, b: View, axes: tuple[int, ...]) -> Product:
    kept = [axis for axis in range(len(a.shape)) if axis not in axes]
    return Product(a.taking([*kept, *axes]), b.taking([*kept, *axes]), len(kept))


def _convolution(x: View, w: View, result: tuple[int, ...], **params: Any) -> Product:
    """Without padding it is a product whose rows overlap in memory."""
    of_x, of_w, of_result = params["dimension_numbers"]
    x, w = x.taking(of_x), w.taking(of_w)  # Batch or outputs, then channels, then space.
    moves = [step * stride for step, stride in zip(params["window_strides"], x.strides[2:], strict=True)]
    window = [step * stride for step, stride in zip(params["rhs_dilation"], x.strides[2:], strict=True)]
    shape, rank = (*(result[axis] for axis in of_result), *w.shape[1:]), len(result)
    x = x._replace(shape=shape, strides=(x.strides[0], 0, *moves, x.strides[1], *window))
    product = Product(x, w.along(shape, [1, *range(rank, len(shape))]), rank)
    return product.transposed(tuple(np.argsort(of_result)))


def without_padding(equation: Any) -> Callable[..., Array] | None:
    """For a convolution that pads or spreads out its image, the same function by one that does neither."""
    if equation.primitive.name not in CONVOLUTIONS or not all(map(is_float32, [*equation.invars, *equation.outvars])):
        return None
    params = equation.params
    if _is_grouped(params) or not _needs_padding(params):
        return None
    by_phase = set(params["lhs_dilation"]) != {1} == {*params["window_strides"], *params["rhs_dilation"]}
    return functools.partial(_by_phase if by_phase else _padded, equation.outvars[0].aval.shape, **params)


def _is_grouped(params: dict[str, Any]) -> bool:
    return params["feature_group_count"] > 1 or params["batch_group_count"] > 1


def _needs_padding(params: dict[str, Any]) -> bool:
    return any(step > 1 for step in params["lhs_dilation"]) or any(low or high > 0 for low, high in params["padding"])


def _padded(result: tuple[int, ...], x: Array, w: Array, *, padding: Any, lhs_dilation: Any, **params: Any) -> Array:
    edges = {axis: (*padding[i], lhs_dilation[i] - 1) for i, axis in enumerate(params["dimension_numbers"][0][2:])}
    x = lax.pad(x, np.float32(0), [edges.get(axis, (0, 0, 0)) for axis in range(x.ndim)])
    none = {"padding": ((0, 0),) * len(padding), "lhs_dilation": (1,) * len(padding)}
    return lax.conv_general_dilated_p.bind(x, w, **none, **params)


def _by_phase(result: tuple[int, ...], x: Array, w: Array, *, padding: Any, lhs_dilation: Any, **params: Any) -> Array:
    """The gradient of a convolution with stride s, without multiplying the zeros between the elements of `x`.

    `y[s * j + p] = sum_t x[j + t - c] * w[s * t + s - 1 - p - d]`, where `c, d = divmod(low padding, s)` once `w` has
    been shifted. So each phase p is a plain convolution, and all phases are further channels of one.
    """
    of_x, (outputs, inputs, *window), of_result = params["dimension_numbers"]
    x, w = x.transpose(of_x[0], *of_x[2:], of_x[1]), w.transpose(*window, inputs, outputs)
    space, lengths = range(len(window)), [result[axis] for axis in of_result[2:]]
    for axis, ((low, _), s, length) in enumerate(zip(padding, lhs_dilation, lengths, strict=True)):
        before, shift = low // s, s - 1 - low % s
        taps = -(-(w.shape[axis] + shift) // s)
        w = _pad(w, axis, shift, taps * s)
        w = jnp.moveaxis(jnp.flip(w.reshape(*w.shape[:axis], taps, s, *w.shape[axis + 1 :]), axis + 1), axis + 1, -2)
        x = _pad(x, axis + 1, before, -(-length // s) + taps - 1)
    last = x.ndim - 1
    image, kernel = (0, last, *range(1, last)), (last, last - 1, *space)
    numbers = lax.ConvDimensionNumbers(image, kernel, image)
    y = lax.conv_general_dilated(x, w.reshape(*w.shape[:last], -1), [1] * len(space), "VALID", None, None, numbers)
    y = y.reshape(*y.shape[:-1], *lhs_dilation, -1)
    y = y.transpose(0, *(axis for i in space for axis in (1 + i, last + i)), y.ndim - 1)
    y = y.reshape(len(y), *(y.shape[1 + 2 * i] * lhs_dilation[i] for i in space), -1)
    return jnp.moveaxis(y[:, *(slice(length) for length in lengths)], image, of_result)


def _pad(x: Array, axis: int, before: int, length: int) -> Array:
    edges = before, length - before - x.shape[axis], 0
    return lax.pad(x, np.float32(0), [edges if i == axis else (0, 0, 0) for i in range(x.ndim)])
