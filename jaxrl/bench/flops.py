"""Counts a function's matmul FLOPs from its jaxpr. XLA's own estimate counts a loop's body once."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from jaxrl.cpu import work


def matmul_flops(function: Callable[..., Any], *args: Any) -> int:
    """The FLOPs in the matmuls and convolutions of `function(*args)`, at two for each multiply-add.

    Nothing is compiled or run, so `args` may be shapes. Work that no output depends on is left out, and work that is
    written twice counts twice. A scan counts every turn, a `while` loop of unknown length one turn, and a `cond` its
    costliest branch.
    """
    return jaxpr_flops(jax.make_jaxpr(function)(*args).jaxpr)


def jaxpr_flops(jaxpr: Jaxpr) -> int:
    """The same, for a function that is already traced."""
    return _total(work.live(jaxpr))


def _total(jaxpr: Jaxpr) -> int:
    return sum(map(_flops, jaxpr.eqns))


def _flops(equation: JaxprEqn) -> int:
    name, params = equation.primitive.name, equation.params
    if name in work.PRODUCTS:
        return 2 * work.multiplications(equation)
    inner = [_total(jaxpr) for jaxpr in jaxprs_in_params(params)]
    if name == "scan":
        return params["length"] * sum(inner)
    if name == "shard_map":
        return math.prod(params["mesh"].shape[axis] for axis in params["newly_manual_axes"]) * sum(inner)
    return max(inner) if name == "cond" else sum(inner)
