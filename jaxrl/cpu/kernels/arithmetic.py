"""The elementwise operations that a kernel can take over, under the names of JAX's primitives.

Each is a function of a `code.Code` and of vectors. All but `tanh` round exactly as IEEE 754 says.
"""

import functools
from collections.abc import Callable
from typing import Any

from jax.extend.core import JaxprEqn

from jaxrl.cpu.threefry import Words, hashed

# A rational function of degree 13 over 6, which is within a few roundings of tanh, and reaches 1 at the limit.
_TANH_LIMIT = 7.99881172180175781
_TANH_ABOVE = (
    -2.76076847742355e-16,
    2.00018790482477e-13,
    -8.60467152213735e-11,
    5.12229709037114e-08,
    1.48572235717979e-05,
    6.37261928875436e-04,
    4.89352455891786e-03,
)
_TANH_BELOW = 1.19825839466702e-06, 1.18534705686654e-04, 2.26843463243900e-03, 4.89352518554385e-03


def _extreme(comparison: str, code: Any, x: Any, y: Any) -> Any:
    """NaN if either is. For a constant `y`, this is one instruction."""
    chosen = code.select(code.fcmp_ordered(comparison, y, x), y, x)
    return code.select(code.fcmp_unordered("uno", y, y), y, chosen)


def _tanh(code: Any, x: Any) -> Any:
    x = _extreme("<", code, _extreme(">", code, x, code.like(x, -_TANH_LIMIT)), code.like(x, _TANH_LIMIT))
    square = code.fmul(x, x)

    def polynomial(coefficients: tuple[float, ...]) -> Any:
        return functools.reduce(lambda y, c: code.multiply_add(y, square, c), [code.like(x, c) for c in coefficients])

    return code.fmul(x, code.fdiv(polynomial(_TANH_ABOVE), polynomial(_TANH_BELOW)))


def _hash(code: Any, *operands: Any) -> list[Any]:
    """The words travel as floats, which loads and stores leave as they are."""
    keys_and_counts = [code.as_words(x) for x in operands]
    number = functools.partial(code.like, keys_and_counts[0])

    def rotate(x: Any, places: int) -> Any:
        return code.or_(code.shl(x, number(places)), code.lshr(x, number(32 - places)))

    return [
        code.bitcast(x, operands[0].type) for x in hashed(Words(code.add, code.xor, rotate, number), *keys_and_counts)
    ]


OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": lambda code, x, y: code.fadd(x, y),
    "add_any": lambda code, x, y: code.fadd(x, y),
    "sub": lambda code, x, y: code.fsub(x, y),
    "mul": lambda code, x, y: code.fmul(x, y),
    "div": lambda code, x, y: code.fdiv(x, y),
    "neg": lambda code, x: code.fneg(x),
    "sqrt": lambda code, x: code.intrinsic(f"llvm.sqrt.v{x.type.count}f32", x.type, x),
    "square": lambda code, x: code.fmul(x, x),
    "integer_pow": lambda code, x: code.fmul(x, x),
    "one_minus_square": lambda code, x: code.fmul(code.fsub(code.like(x, 1), x), code.fadd(code.like(x, 1), x)),
    "max": functools.partial(_extreme, ">"),
    "min": functools.partial(_extreme, "<"),
    "tanh": _tanh,
    "gt": lambda code, x, y: code.fcmp_ordered(">", x, y),
    "lt": lambda code, x, y: code.fcmp_ordered("<", x, y),
    "select_n": lambda code, which, no, yes: code.select(which, yes, no),
}
STEPS = OPERATIONS | {"hash": _hash, "first": lambda code, pair: pair[0], "second": lambda code, pair: pair[1]}


def operation_of(equation: JaxprEqn) -> str | None:
    """Its name in `OPERATIONS`, if it is one of them in just the form that is written there."""
    name, params = equation.primitive.name, equation.params
    if name not in OPERATIONS or params.get("y", 2) != 2 or params.get("accuracy") or params.get("out_dtype"):
        return None
    operands: Any = [x.aval for x in equation.invars]
    wanted = ["bool", "float32", "float32"] if name == "select_n" else ["float32"] * len(operands)
    return name if [x.dtype.name for x in operands] == wanted and all(x.size for x in operands) else None
