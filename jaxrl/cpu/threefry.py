"""JAX's random generator as one kernel, with the same bits.

JAX lowers each Threefry hash for a CPU to a loop, which with its copies is about a dozen kernels. That is two fifths of
the kernels in a step of SAC, and as much of its compile time. Unrolled in place, the rounds are recomputed by each
fusion that reads them. Inside a `map` they are one operation, which a GPU's compiler is also done with sooner.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core.primitives import threefry2x32_p
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo as hlo

from jaxrl.cpu.unpublished import lowering

# Salmon et al. 2011, for two words of 32 bits and 20 rounds.
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


class Words(NamedTuple):
    """Arithmetic on words of 32 bits, in some compiler's terms."""

    add: Callable[[Any, Any], Any]
    xor: Callable[[Any, Any], Any]
    rotate: Callable[[Any, int], Any]
    number: Callable[[int], Any]


def hashed(words: Words, key0: Any, key1: Any, x: Any, y: Any) -> tuple[Any, Any]:
    add, xor, rotate, number = words
    keys = key0, key1, xor(xor(key0, key1), number(_PARITY))
    x, y = add(x, key0), add(y, key1)
    for group in range(1, 6):
        for places in _ROTATIONS[1 - group % 2]:
            x = add(x, y)
            y = xor(x, rotate(y, places))
        x, y = add(x, keys[group % 3]), add(add(y, keys[(group + 1) % 3]), number(group))
    return x, y


def as_one_kernel(rule: Callable[..., Any] | None = None, platform: str = "cpu") -> AbstractContextManager:
    """Applies to the programs that are lowered inside. The default `rule` is the `map`."""
    return lowering(threefry2x32_p, rule or _lower, platform)


def _lower(context: Any, *operands: ir.Value) -> tuple[ir.Value, ir.Value]:
    """A `map` has one result, so the two words travel as one of 64 bits."""
    shape = context.avals_out[0].shape

    def broadcast(x: ir.Value, bits: int) -> ir.Value:
        axes = range(len(shape) - ir.RankedTensorType(x.type).rank, len(shape))
        return hlo.broadcast_in_dim(_unsigned(bits, shape), x, list(axes))

    both = hlo.MapOp(_unsigned(64, shape), [broadcast(x, 32) for x in operands], list(range(len(shape))))
    body = both.computation.blocks.append(*[_unsigned(32)] * 4)
    with ir.InsertionPoint(body):
        words = hashed(Words(hlo.add, hlo.xor, _rotate, _constant), *body.arguments)
        low, high = (hlo.convert(_unsigned(64), word) for word in words)
        hlo.return_([hlo.or_(low, hlo.shift_left(high, _constant(32, np.uint64)))])
    high = hlo.shift_right_logical(both.result, broadcast(_constant(32, np.uint64), 64))
    return hlo.convert(_unsigned(32, shape), both.result), hlo.convert(_unsigned(32, shape), high)


def _rotate(x: ir.Value, places: int) -> ir.Value:
    return hlo.or_(hlo.shift_left(x, _constant(places)), hlo.shift_right_logical(x, _constant(32 - places)))


def _unsigned(bits: int, shape: tuple[int, ...] = ()) -> ir.Type:
    return ir.RankedTensorType.get(list(shape), ir.IntegerType.get_unsigned(bits))


def _constant(value: int, dtype: type = np.uint32) -> ir.Value:
    array: Any = np.array(value, dtype)
    return hlo.constant(ir.DenseElementsAttr.get(array, signless=False))
