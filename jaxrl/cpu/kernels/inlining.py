"""Opens a jaxpr's calls, and drops what does nothing, so that the operations of a layer lie side by side."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal, Var

from jaxrl.cpu import work
from jaxrl.cpu.kernels.arithmetic import OPERATIONS
from jaxrl.cpu.kernels.products import without_padding

# A finished program is not differentiated again, so the rules for that are of no more use.
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_IDENTITIES = {"copy", "stop_gradient", "convert_element_type", "broadcast_in_dim"}
# XLA computes a repeated operation once, but could not see one that is repeated within two different kernels.
_SHARED = {*OPERATIONS, *work.PRODUCTS, "broadcast_in_dim", "reshape", "squeeze", "transpose", "slice", "reduce_sum"}


class Inlined:
    """The `equations` and `results` of a jaxpr, over its own arguments. `makers` has each variable's equation."""

    def __init__(self, jaxpr: Any) -> None:
        self.equations: list[JaxprEqn] = []
        self.makers: dict[Any, JaxprEqn] = {}
        self._known: dict[tuple, list[Any]] = {}
        self._rectified: dict[Any, Any] = {}
        self.results = self._call(jaxpr, jaxpr.invars)

    def _call(self, jaxpr: Any, arguments: Sequence[Any]) -> list[Any]:
        names = dict(zip(jaxpr.invars, arguments, strict=True))

        def read(atoms: Sequence[Any]) -> list[Any]:
            return [x if isinstance(x, Literal) else names.get(x, x) for x in atoms]

        for equation in jaxpr.eqns:
            names.update(zip(equation.outvars, self._add(equation, read(equation.invars)), strict=True))
        return read(jaxpr.outvars)

    def _add(self, equation: JaxprEqn, operands: list[Any]) -> list[Any]:
        name = equation.primitive.name
        if name in _CALLS and _is_worth_opening(inner := work.opened(equation.params[_CALLS[name]])):
            return self._call(inner, operands)
        if function := without_padding(equation):
            return self._call(work.opened(jax.make_jaxpr(function)(*(x.aval for x in operands))), operands)
        if name == "select_n" and (case := self._constant(operands[0])) is not None:
            return [operands[1 + int(case)]]
        keeps_values = name in _IDENTITIES or (name == "integer_pow" and equation.params["y"] == 1)
        if keeps_values and type_of(operands[0]) == type_of(equation.outvars[0]):
            return operands
        with_zero = name in ("max", "gt") and isinstance(operands[0], Var) and self._constant(operands[1]) == 0
        if with_zero and name == "gt":  # x > 0 where relu(x) > 0, so the gradient of a ReLU needs no copy of x.
            operands[0] = self._rectified.get(operands[0], operands[0])
        results = [Var(x.aval) for x in equation.outvars]
        if name in _SHARED and (earlier := self._known.setdefault(_key(equation, operands), results)) is not results:
            return earlier
        if with_zero and name == "max" and type_of(operands[0]) == type_of(results[0]):
            self._rectified[operands[0]] = results[0]
        self.equations.append(equation.replace(invars=operands, outvars=results))
        self.makers.update(dict.fromkeys(results, self.equations[-1]))
        return results

    def _constant(self, x: Any) -> Any:
        """The number that fills it, if that is known."""
        while isinstance(x, Var) and x in self.makers and self.makers[x].primitive.name == "broadcast_in_dim":
            x = self.makers[x].invars[0]
        return np.asarray(x.val).item() if isinstance(x, Literal) and not x.aval.shape else None  # type: ignore[attr-defined]


def _is_worth_opening(jaxpr: Any) -> bool:
    """A call that stays closed is lowered once, however often it is made."""
    names = [x.primitive.name for x, _ in work.equations(jaxpr)]
    is_short_arithmetic = len(names) <= 32 and not OPERATIONS.keys().isdisjoint(names)
    return not jaxpr.constvars and (is_short_arithmetic or not set(names).isdisjoint(work.PRODUCTS) or len(names) <= 4)


def type_of(x: Any) -> tuple:
    return x.aval.shape, x.aval.dtype


def _key(equation: JaxprEqn, operands: list[Any]) -> tuple:
    read = tuple((x.aval, np.asarray(x.val).tobytes()) if isinstance(x, Literal) else x for x in operands)
    return equation.primitive, read, *equation.params.items()
