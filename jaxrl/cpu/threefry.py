"""JAX's random generator as one CPU kernel, with the same bits.

JAX lowers each Threefry hash for a CPU to a loop, which with its copies is about a dozen kernels. That is two fifths of
the kernels in a step of SAC, and as much of its compile time. Unrolled in place, the rounds are recomputed by each
fusion that reads them. Inside a `map` they are one operation.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from jax.extend.core.primitives import threefry2x32_p
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo as hlo

from jaxrl.cpu.unpublished import cpu_lowering

# Salmon et al. 2011, for two words of 32 bits and 20 rounds.
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def as_one_kernel() -> AbstractContextManager:
    """Applies to the programs that are lowered inside."""
    return cpu_lowering(threefry2x32_p, _lower)


def _lower(context: Any, *operands: ir.Value) -> tuple[ir.Value, ir.Value]:
    """A `map` has one result, so the two words travel as one of 64 bits."""
    shape = context.avals_out[0].shape

    def broadcast(x: ir.Value, bits: int) -> ir.Value:
        axes = range(len(shape) - ir.RankedTensorType(x.type).rank, len(shape))
        return hlo.broadcast_in_dim(_unsigned(bits, shape), x, list(axes))

    # XLA would wrap each constant inside the map anew at every call of the program, so they come in as operands.
    operands = (*operands, _constant(1), _constant(_PARITY))
    both = hlo.MapOp(_unsigned(64, shape), [broadcast(x, 32) for x in operands], list(range(len(shape))))
    body = both.computation.blocks.append(*[_unsigned(32)] * len(operands))
    with ir.InsertionPoint(body):
        *words, one, parity = body.arguments
        number = _numbers(one)
        low, high, places = (hlo.convert(_unsigned(64), x) for x in (*_hash(*words, parity, number), number(32)))
        hlo.return_([hlo.or_(low, hlo.shift_left(high, places))])
    high = hlo.shift_right_logical(both.result, broadcast(_constant(32, np.uint64), 64))
    return hlo.convert(_unsigned(32, shape), both.result), hlo.convert(_unsigned(32, shape), high)


def _numbers(one: ir.Value) -> Callable[[int], ir.Value]:
    """Each positive number as a sum of ones, which LLVM folds."""

    @functools.cache
    def number(n: int) -> ir.Value:
        return one if n == 1 else hlo.add(number(n // 2), number(n - n // 2))

    return number


def _hash(key0: ir.Value, key1: ir.Value, x: ir.Value, y: ir.Value, parity: ir.Value, number: Any) -> tuple[Any, Any]:
    keys = key0, key1, hlo.xor(hlo.xor(key0, key1), parity)
    x, y = hlo.add(x, key0), hlo.add(y, key1)
    for group in range(1, 6):
        for places in _ROTATIONS[1 - group % 2]:
            x = hlo.add(x, y)
            rotated = hlo.or_(hlo.shift_left(y, number(places)), hlo.shift_right_logical(y, number(32 - places)))
            y = hlo.xor(x, rotated)
        x, y = hlo.add(x, keys[group % 3]), hlo.add(hlo.add(y, keys[(group + 1) % 3]), number(group))
    return x, y


def _unsigned(bits: int, shape: tuple[int, ...] = ()) -> ir.Type:
    return ir.RankedTensorType.get(list(shape), ir.IntegerType.get_unsigned(bits))


def _constant(value: int, dtype: type = np.uint32) -> ir.Value:
    array: Any = np.array(value, dtype)
    return hlo.constant(ir.DenseElementsAttr.get(array, signless=False))
