"""Counts a function's matmul FLOPs from its jaxpr. XLA's own estimate counts a loop's body once."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr


def matmul_flops(function: Callable[..., Any], *args: Any) -> int:
    """The FLOPs in the matmuls and convolutions of `function(*args)`, at two for each multiply-add.

    Nothing is compiled or run, so `args` may be shapes. Work that no output depends on is left out, and work that is
    written twice counts twice. A scan counts every turn, a `while` loop of unknown length one turn, and a `cond` its
    costliest branch.
    """
    return jaxpr_flops(jax.make_jaxpr(function)(*args).jaxpr)


def jaxpr_flops(jaxpr: Jaxpr) -> int:
    """The same, for a function that is already traced."""
    return _total(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0])


def _total(jaxpr: Jaxpr) -> int:
    return sum(map(_flops, jaxpr.eqns))


def _flops(equation: JaxprEqn) -> int:
    name, params = equation.primitive.name, equation.params
    if name in ("dot_general", "conv_general_dilated", "arranged_convolution"):
        left, right, output = (x.aval.shape for x in (*equation.invars, *equation.outvars))  # type: ignore[attr-defined]
        if name == "dot_general":
            (contracted, _), _ = params["dimension_numbers"]
            return 2 * math.prod(output) * math.prod(left[axis] for axis in contracted)
        window = math.prod(right[axis] for axis in params["dimension_numbers"].rhs_spec[1:])
        # The gradient of a strided convolution spaces its input out with zeros, which are no work.
        return 2 * math.prod(output) * window // math.prod(params["lhs_dilation"])
    inner = [_total(jaxpr) for jaxpr in jaxprs_in_params(params)]
    if name == "scan":
        return params["length"] * sum(inner)
    if name == "shard_map":
        return math.prod(params["mesh"].shape[axis] for axis in params["newly_manual_axes"]) * sum(inner)
    return max(inner) if name == "cond" else sum(inner)
