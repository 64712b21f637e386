"""A key that two traces share only if they compute the same."""

import hashlib
import weakref
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal
from jax.extend.core.primitives import custom_jvp_call_p, custom_vjp_call_p

_KNOWN: weakref.WeakKeyDictionary[Jaxpr, Hashable] = weakref.WeakKeyDictionary()


def key_of(x: Any) -> Hashable:
    """For a jaxpr, or anything in one. Arrays count by their contents, and an object such as a callback by `==`."""
    if isinstance(x, Jaxpr | ClosedJaxpr):
        return _of_jaxpr(x if isinstance(x, Jaxpr) else x.jaxpr), key_of(getattr(x, "consts", ()))
    if isinstance(x, tuple | list):
        return tuple(map(key_of, x))
    if isinstance(x, dict):
        return key_of(list(x.items()))
    if isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
        return x.dtype, key_of(jax.random.key_data(x))
    if hasattr(x, "__array__") and not isinstance(x, type):
        array = np.asarray(x)
        return array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
    if isinstance(x, float):
        return x.hex()  # 0.0 == -0.0, and NaN != NaN.
    try:
        return hash(x), x
    except TypeError:
        return object()  # It equals nothing.


def _of_jaxpr(jaxpr: Jaxpr) -> Hashable:
    if jaxpr not in _KNOWN:
        defined = [*jaxpr.constvars, *jaxpr.invars, *(x for equation in jaxpr.eqns for x in equation.outvars)]
        numbers = {variable: number for number, variable in enumerate(defined)}

        def read(atoms: Any) -> tuple:
            return tuple((x.aval, key_of(x.val)) if isinstance(x, Literal) else numbers[x] for x in atoms)

        equations = tuple((x.primitive, read(x.invars), _of_parameters(x), x.ctx) for x in jaxpr.eqns)
        whole = tuple(x.aval for x in defined), equations, read(jaxpr.outvars)
        _KNOWN[jaxpr] = frozenset([whole])  # Unlike a tuple, it remembers its hash.
    return _KNOWN[jaxpr]


def _of_parameters(equation: JaxprEqn) -> Hashable:
    """A program is never differentiated again, so the rules for that, which are new in each trace, do not count."""
    has_rules = equation.primitive in (custom_jvp_call_p, custom_vjp_call_p)
    return key_of(equation.params["call_jaxpr"] if has_rules else equation.params)
