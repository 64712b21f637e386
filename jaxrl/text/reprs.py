"""Short text for the objects that a notebook prints: arrays by their shape, and functions by their name."""

import functools
import textwrap
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

_WIDTH, _INDENT, _MOST_NUMBERS = 100, " " * 4, 6


def brief(value: Any) -> str:
    """`repr(value)`, without long arrays or memory addresses."""
    if isinstance(value, np.ndarray | np.number | jax.Array):
        return _array(value)
    if type(value) is dict:
        return bracketed("{", [f"{key!r}: {brief(x)}" for key, x in value.items()], "}")
    if type(value) is tuple:
        return bracketed("(", list(map(brief, value)), ",)" if len(value) == 1 else ")")
    if isinstance(value, functools.partial):
        return call("partial", value.func, *value.args, **value.keywords)
    if isinstance(value, tuple) and hasattr(value, "init") and hasattr(value, "update"):
        return "<optimizer>"  # optax keeps its settings in closures.
    return value.__name__ if callable(value) and hasattr(value, "__name__") else repr(value)


def call(name: str, /, *values: Any, **keywords: Any) -> str:
    """Such as `Polyak(Network('critic'), tau=0.005)`."""
    return bracketed(f"{name}(", [*map(brief, values), *(f"{key}={brief(x)}" for key, x in keywords.items())], ")")


def bracketed(opening: str, parts: Sequence[str], closing: str) -> str:
    """One line if it fits. Otherwise the parts are indented, and those that have brackets get lines of their own."""
    whole = f"{opening}{', '.join(parts)}{closing}"
    if len(whole) <= _WIDTH and "\n" not in whole:
        return whole
    lines: list[str] = []
    joins = False
    for part in parts:
        plain = "\n" not in part and not (part.endswith(")") and "=(" not in part)
        if joins and plain and len(_INDENT + lines[-1]) + len(part) + 2 <= _WIDTH:
            lines[-1] += f" {part},"
        else:
            lines.append(f"{part},")
        joins = plain
    return "\n".join([opening, textwrap.indent("\n".join(lines), _INDENT), closing.lstrip(",")])


def weighted_sum(coefficients: Sequence[Any], terms: Sequence[Any]) -> str:
    """Such as `a - 0.01 * b`, with a line for each term if one would be too long."""
    parts = []
    for coefficient, term in zip(map(brief, coefficients), terms, strict=True):
        size = coefficient.removeprefix("-")
        parts.append(f"{'+' if size == coefficient else '-'} {'' if size in ('1', '1.0') else f'{size} * '}{term!r}")
    whole = " ".join(parts).removeprefix("+ ")
    return whole if len(whole) <= _WIDTH and "\n" not in whole else "\n".join(parts).removeprefix("+ ")


def _array(x: Any) -> str:
    numeric = not isinstance(x, jax.core.Tracer) and jax.numpy.issubdtype(x.dtype, np.number)
    if not numeric or x.size > _MOST_NUMBERS or x.ndim > 1 or (isinstance(x, jax.Array) and x.is_deleted()):
        return f"{x.dtype}[{', '.join(map(str, x.shape))}]"
    numbers = ", ".join(f"{n:.6g}" if isinstance(n, float) else str(n) for n in np.ravel(x).tolist())
    return f"[{numbers}]" if x.ndim else numbers


def plain(value: Any) -> Any:
    """For `json.dumps`, in place of what JSON lacks: an array's entries, the text of bytes, or the name of a type."""
    if isinstance(value, bytes):
        return value.decode("latin-1")
    return value.tolist() if hasattr(value, "tolist") else type(value).__name__
