"""How much work a traced program holds, which decides how it is compiled."""

import math
from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
from jax.extend.core import JaxprEqn, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl.limits import size_in_bytes

CONVOLUTIONS = "conv_general_dilated", "arranged_convolution"
PRODUCTS = "dot_general", *CONVOLUTIONS
_SMALL_BYTES = 300_000


def opened(jaxpr: Any) -> Any:
    """Before jax 0.12, a jaxpr with constants wraps one without."""
    return getattr(jaxpr, "jaxpr", jaxpr)


def closed_like(original: Any, jaxpr: Any) -> Any:
    """The inverse of `opened`."""
    return jaxpr if opened(original) is original else original.replace(jaxpr=jaxpr)


def live(jaxpr: Any) -> Any:
    """Without the work that no result depends on."""
    return closed_like(jaxpr, dce_jaxpr(opened(jaxpr), [True] * len(opened(jaxpr).outvars), instantiate=True)[0])


def equations(jaxpr: Any, times: int = 1) -> Iterator[tuple[JaxprEqn, int]]:
    """Those at any depth, and how often the scans around each repeat it."""
    for equation in jaxpr.eqns:
        yield equation, times
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner, times * equation.params.get("length", 1))


def products(jaxpr: Any) -> list[tuple[JaxprEqn, int]]:
    """The matrix products and convolutions among its `equations`."""
    return [(equation, times) for equation, times in equations(jaxpr) if equation.primitive.name in PRODUCTS]


def traffic(equation: JaxprEqn) -> int:
    """The bytes that it reads and writes."""
    return size_in_bytes([x.aval for x in (*equation.invars, *equation.outvars)])


def multiplications(product: JaxprEqn) -> int:
    left, right, result = (x.aval.shape for x in (*product.invars, *product.outvars))  # type: ignore[attr-defined]
    numbers = product.params["dimension_numbers"]
    if product.primitive.name not in CONVOLUTIONS:
        return math.prod(result) * math.prod(left[axis] for axis in numbers[0][0])
    window = math.prod(right[axis] for axis in numbers.rhs_spec[1:])
    # The gradient of a strided convolution spaces its input out with zeros, which are no work.
    return math.prod(result) * window // math.prod(product.params["lhs_dilation"])


def is_heavy(equation: JaxprEqn) -> bool:
    """Whether it is a product for which a kernel pays.

    XLA compiles a loop of lighter ones, such as a small rollout, into one function, unless that would call a kernel.
    """
    return equation.primitive.name in PRODUCTS and multiplications(equation) > 2**16


def has_heavy(jaxpr: Any) -> bool:
    return any(is_heavy(equation) for equation, _ in equations(jaxpr))


def is_small(jaxpr: Any) -> bool:
    """Whether small products are most of its work. Moving their operands to another core would outweigh any gain.

    That holds for PPO at 64x64 with minibatches of 512, though it also takes the values of a whole rollout at once.
    """
    sizes = [(traffic(equation), times) for equation, times in products(jaxpr)]
    large = sum(size * times for size, times in sizes if size > _SMALL_BYTES)
    return 5 * large < sum(size * times for size, times in sizes)


def has_bfloat16(jaxpr: Any) -> bool:
    return any(x.aval.dtype == jnp.bfloat16 for equation, _ in products(jaxpr) for x in equation.invars)  # type: ignore[attr-defined]
