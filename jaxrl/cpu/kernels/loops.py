"""Writes one task of a nest: the sums of a block, and then the arithmetic on them."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from llvmlite import ir

from jaxrl.cpu.kernels.arithmetic import STEPS
from jaxrl.cpu.kernels.code import BIT, BYTE, FLOAT, INT, VOID, Code, Cursor, constant, padded
from jaxrl.cpu.kernels.nest import Access, Nest, dense
from jaxrl.cpu.kernels.packing import in_pairs, multiply_add_pairs, packed, rounded
from jaxrl.cpu.kernels.tiling import counts, tiled

_MOST_PACKED = 2**15
Extents = dict[int, int]
Tile = dict[tuple[int, int], ir.Value]


class Loops:
    """The code of a nest, for registers of `lanes` floats.

    Factors in bfloat16 are multiplied in pairs where the sizes suit that. `_gaps` then has the distance within a pair.
    """

    def __init__(self, nest: Nest, lanes: int) -> None:
        self.tiling, self._gaps = tiled(nest, lanes), None
        rank, (_, columns, along, *_) = len(nest.shape), self.tiling
        fits = len(nest.summed) == 1 and nest.summed[0] % 2 == 0 and nest.summed[0] >= 16 and along == columns
        if nest.bfloat16 and fits and min(self.tiling.block[x] for x in self.tiling[:2]) >= 16:
            self._gaps = [x.strides[rank] for x in nest.factors]
            factors = tuple(x._replace(strides=(*x.strides[:rank], 2 * x.strides[rank])) for x in nest.factors)
            nest = nest._replace(summed=(nest.summed[0] // 2,), factors=factors)
            self.tiling = self.tiling._replace(block=(*self.tiling.block[:rank], min(nest.summed[0], 128)))
        self.nest, self.lanes, self.tasks = nest, lanes, math.prod(counts(nest, self.tiling.block))

    def write(self, code: Code, task: ir.Value, operands: Sequence[ir.Value], results: Sequence[ir.Value]) -> None:
        nest, self.code = self.nest, code
        kinds = [BYTE if self._is_flag(position) else FLOAT for position in nest.outputs]
        cursors = [self._cursor(*pair) for pair in zip(operands, nest.factors + nest.inputs, strict=True)]
        cursors += [Cursor(x, dense(nest.shape), kind) for x, kind in zip(results, kinds, strict=True)]
        indices = {}
        for axis, count in reversed(list(enumerate(counts(nest, self.tiling.block)))):
            indices[axis], task = code.urem(task, INT(count)), code.udiv(task, INT(count))
            cursors = [code.moved(x, axis, code.mul(indices[axis], INT(self.tiling.block[axis]))) for x in cursors]
        rows, columns = self.tiling[:2]
        for height in self._extent(rows, indices[rows]):
            for width in self._extent(columns, indices[columns]):
                if nest.factors:
                    self._product(cursors[:2], cursors[2:], {rows: height, columns: width})
                else:
                    self._finish(cursors, {rows: height, columns: width})

    def _cursor(self, pointer: ir.Value, access: Access) -> Cursor:
        element = BYTE if access.dtype == "bool" else FLOAT
        return Cursor(self.code.at(pointer, INT(access.offset), element), access.strides, element)

    def _is_flag(self, position: int) -> bool:
        step = position - len(self.nest.inputs) - bool(self.nest.factors)
        return step >= 0 and self.nest.steps[step].operation in ("gt", "lt")

    def _extent(self, axis: int, index: ir.Value) -> Iterator[int]:
        """The size of the block along an axis. If the last is shorter, it gets a branch of its own."""
        full, rest = divmod(self.nest.shape[axis], self.tiling.block[axis])
        if not rest:
            yield self.tiling.block[axis]
            return
        with self.code.if_else(self.code.icmp_signed("<", index, INT(full))) as branches:
            for branch, size in zip(branches, (self.tiling.block[axis], rest), strict=True):
                with branch:
                    yield size

    def _product(self, factors: Sequence[Cursor], others: Sequence[Cursor], block: Extents) -> None:
        code, tiling, sizes, first = self.code, self.tiling, self.nest.sizes, len(self.nest.shape)
        rows, columns, along = tiling[:3]
        in_parts, is_wide = tiling.block[first] < sizes[first], along == columns
        layout = (
            block | {columns: max(padded(block[columns]), self.lanes)} if is_wide else dict(reversed(block.items()))
        )
        sums = code.scratch(layout, len(sizes))
        if in_parts:
            size = INT(4 * math.prod(layout.values()))
            code.intrinsic("llvm.memset.p0.i64", VOID, sums.pointer, BYTE(0), size, BIT(0))
        for part, depth in code.pieces(factors, first, sizes[first], tiling.block[first]):
            summed = {axis: sizes[axis] for axis in range(first, len(sizes))} | {first: depth}
            part = [self._arranged(i, x, block | summed) for i, x in enumerate(part)]
            for (a, b, target), height in code.pieces([*part, sums], rows, block[rows], tiling.tile[0]):
                tile = (self._wide if is_wide else self._narrow)([a, b], height, block[columns], summed)
                for (row, column), total in tile.items():
                    place, count = self._within(target, row, column), total.type.count
                    total = code.fadd(total, code.read(place, columns, count)) if in_parts else total
                    code.write(total, place, columns, count)
        self._finish([sums, *others], block)

    def _arranged(self, which: int, x: Cursor, extents: Extents) -> Cursor:
        """The factor, or a copy of its block if that can be read faster."""
        code, (rows, _, along, *_), last = self.code, self.tiling, len(x.strides) - 1
        strides = x.strides if self._gaps is None else (*x.strides[:last], self._gaps[which])
        unit = next((axis for axis in extents if strides[axis] == 1), None)
        if self._gaps is not None:
            along = along if x.strides[along] else last if unit is None else unit
            return packed(code, x, extents, along, self.lanes, in_pairs(code, last, self._gaps[which]), unit)
        is_reused = not x.strides[rows] and extents[rows] > self.tiling.tile[0]
        crowds_cache = x.strides[last] >= 128 and extents[last] >= 64 and extents[rows] >= 24
        is_worth = (x.strides[along] > 1 and unit is not None) or (is_reused and (x.strides[along] > 1 or crowds_cache))
        fits = math.prod(size for axis, size in extents.items() if x.strides[axis]) <= _MOST_PACKED
        if x.strides[along] and is_worth and fits:
            return packed(code, x, extents, along, self.lanes, code.read, unit)
        return x

    def _wide(self, factors: list[Cursor], height: int, width: int, summed: Extents) -> Tile:
        """Vectors lie along the columns. Each is loaded once, and multiplied by an element for every row."""
        code, lanes = self.code, self.lanes
        size = lanes if self._gaps else min(lanes, padded(width))
        multiply_add = functools.partial(multiply_add_pairs, code) if self._gaps else code.multiply_add
        totals = self._zeros(range(height), range(0, width, lanes), size)
        for here in code.each(factors, summed):
            read = self._reader(here, size)
            for (row, column), total in totals.items():
                a, b = read(row, column, min(lanes, width - column))
                code.store(multiply_add(a, b, code.load(total)), total)
        return {place: code.load(total) for place, total in totals.items()}

    def _narrow(self, factors: list[Cursor], height: int, width: int, summed: Extents) -> Tile:
        """Vectors lie along the last summed axis, and the lanes of each are added up at the end."""
        code, (*outer, (along, length)) = self.code, summed.items()
        size = min(padded(length), self.lanes * (4 if height * width == 1 else 1))
        totals = self._zeros(range(height), range(width), size)
        for run in code.each(factors, dict(outer)):
            for here, count in code.pieces(run, along, length, size):
                read = self._reader(here, size)
                for place, total in totals.items():
                    a, b = read(*place, count)
                    code.store(code.multiply_add(a, b, code.load(total)), total)
        return {place: self._added_up(code.load(total)) for place, total in totals.items()}

    def _zeros(self, rows: range, columns: range, size: int) -> Tile:
        return {place: self.code.variable(constant(FLOAT, 0, size)) for place in itertools.product(rows, columns)}

    def _added_up(self, x: ir.Value) -> ir.Value:
        while (n := x.type.count) > 1:
            x = self.code.fadd(*(self.code.shuffle(x, None, half) for half in (range(n // 2), range(n // 2, n))))
        return x

    def _reader(self, factors: list[Cursor], size: int) -> Callable[[int, int, int], list[ir.Value]]:
        """`row, column, count -> a, b`, which loads no vector twice."""
        rows, columns, along = self.tiling[:3]

        @functools.cache
        def load(which: int, row: int, column: int, count: int) -> ir.Value:
            x = self.code.read(self._within(factors[which], row, column), along, count, size)
            return rounded(self.code, x) if self.nest.bfloat16 and not self._gaps else x

        def read(which: int, row: int, column: int, count: int) -> ir.Value:
            strides = factors[which].strides
            fills = along == columns and not strides[along]  # The lanes beyond the columns are never stored.
            return load(which, row if strides[rows] else 0, column if strides[columns] else 0, size if fills else count)

        return lambda *place: [read(0, *place), read(1, *place)]

    def _within(self, x: Cursor, row: int, column: int) -> Cursor:
        return self.code.moved(self.code.moved(x, self.tiling.rows, row), self.tiling.columns, column)

    def _finish(self, cursors: Sequence[Cursor], block: Extents) -> None:
        """Takes the steps. The cursors are those of the values that are read, and then those of the outputs."""
        code, outputs = self.code, self.nest.outputs
        along = max(block, key=lambda axis: (cursors[-1].strides[axis] == 1 and block[axis] >= 8, block[axis]))
        for row in code.each(cursors, {axis: size for axis, size in block.items() if axis != along}):
            for here, count in code.pieces(row, along, block[along], self.lanes):
                width, values = padded(count), [code.read(x, along, count) for x in here[: -len(outputs)]]
                values = [x if x.type.element == FLOAT else code.trunc(x, ir.VectorType(BIT, width)) for x in values]
                for operation, arguments in self.nest.steps:
                    if operation == "constant":
                        values.append(constant(FLOAT, arguments[0], width))
                    else:
                        values.append(STEPS[operation](code, *(values[i] for i in arguments)))
                for position, target in zip(outputs, here[-len(outputs) :], strict=True):
                    x = values[position]
                    x = x if target.element == FLOAT else code.zext(x, ir.VectorType(BYTE, width))
                    code.write(x, target, along, count)
