"""Copies a block of a factor onto the stack, laid out as the multiplication will read it."""

from collections.abc import Callable, Mapping

from llvmlite import ir

from jaxrl.cpu.kernels.code import FLOAT, Code, Cursor, padded

Read = Callable[[Cursor, int, int, int], ir.Value]


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT = _BFloat()


def packed(
    code: Code, x: Cursor, extents: Mapping[int, int], along: int, lanes: int, read: Read, unit: int | None
) -> Cursor:
    """A copy in which `along` is contiguous. `unit` is the axis that is so in `x`, if one is."""
    others = {axis: size for axis, size in extents.items() if x.strides[axis] and axis != along}
    length = extents[along]
    copy = code.scratch(others | {along: -(-length // lanes) * lanes}, len(x.strides))
    if unit is None or others.get(unit, 0) < lanes // 2:
        for row in code.each([x, copy], others):
            for (source, target), count in code.pieces(row, along, length, lanes):
                code.write(read(source, along, count, padded(count)), target, along, padded(count))
        return copy
    height = others.pop(unit)
    for matrix in code.each([x, copy], others):
        for strip, count in code.pieces(matrix, along, length, lanes):
            for (source, target), rows in code.pieces(strip, unit, height, lanes):
                square = [read(code.moved(source, along, i), unit, rows, lanes) for i in range(count)]
                for i, row in enumerate(_transposed(code, square, lanes)[:rows]):
                    code.write(row, code.moved(target, unit, i), along, lanes)
    return copy


def _transposed(code: Code, rows: list[ir.Value], n: int) -> list[ir.Value]:
    """Dealing the two halves of a deck together, log2(n) times over, transposes it."""
    rows, half = rows + [rows[0].type(None)] * (n - len(rows)), n // 2
    for _ in range(n.bit_length() - 1):
        rows = [_zipped(code, rows[i // 2], rows[i // 2 + half], i % 2 * half, half) for i in range(n)]
    return rows


def _zipped(code: Code, x: ir.Value, y: ir.Value, start: int, count: int) -> ir.Value:
    return code.shuffle(x, y, [start + i // 2 + i % 2 * x.type.count for i in range(2 * count)])


def in_pairs(code: Code, summed: int, gap: int) -> Read:
    """Reads neighbors along the summed axis, which lie `gap` apart, as two bfloat16 in the place of one float."""

    def read(x: Cursor, axis: int, count: int, width: int) -> ir.Value:
        single = x._replace(strides=(*x.strides[:summed], gap))
        if axis == summed:
            both = code.read(single, axis, 2 * count, 2 * width)
            return code.bitcast(code.fptrunc(both, ir.VectorType(_BFLOAT, 2 * width)), ir.VectorType(FLOAT, width))
        first, second = (code.read(code.moved(single, summed, i), axis, count, width) for i in (0, 1))
        both = code.fptrunc(code.shuffle(first, second, range(2 * width)), ir.VectorType(_BFLOAT, 2 * width))
        both = code.bitcast(both, ir.VectorType(ir.IntType(16), 2 * width))
        both = code.shuffle(both, None, [i // 2 + i % 2 * width for i in range(2 * width)])
        return code.bitcast(both, ir.VectorType(FLOAT, width))

    return read


def rounded(code: Code, x: ir.Value) -> ir.Value:
    """The nearest bfloat16, as a float."""
    return code.fpext(code.fptrunc(x, ir.VectorType(_BFLOAT, x.type.count)), x.type)


def multiply_add_pairs(code: Code, a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
    """For vectors of 16 pairs."""
    a, b = (code.bitcast(x, ir.VectorType(_BFLOAT, 32)) for x in (a, b))
    return code.intrinsic("llvm.x86.avx512bf16.dpbf16ps.512", total.type, total, a, b)
