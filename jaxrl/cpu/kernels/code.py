"""llvmlite's IR builder, with loops and with vectors that are read from strided arrays."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from jaxrl.cpu.kernels.nest import dense

BIT, BYTE, INT32, INT, FLOAT = ir.IntType(1), ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()
POINTER, VOID = ir.PointerType(), ir.VoidType()
Index = Any
"""A Python int, or an integer of the program."""


class Cursor(NamedTuple):
    """A place in an array, and the strides of the nest's axes there. Booleans are stored as bytes."""

    pointer: ir.Value
    strides: tuple[int, ...]
    element: ir.Type = FLOAT


class Code(ir.IRBuilder):
    """Writes a new function. Each loop is a generator, which yields once for the body that it is to repeat."""

    def __init__(self, module: ir.Module, name: str, result: ir.Type, *arguments: ir.Type) -> None:
        function = ir.Function(module, ir.FunctionType(result, arguments), name)
        function.attributes.add("nounwind")
        self._variables = ir.IRBuilder(function.append_basic_block())
        super().__init__(function.append_basic_block())
        self._variables.position_before(self._variables.branch(self.block))

    @property
    def address(self) -> ir.Value:
        """The function's, as a plain pointer."""
        return ir.FormattedConstant(POINTER, self.function.get_reference())

    def variable(self, first: ir.Value) -> ir.Value:
        """It is kept in registers."""
        place = self._variables.alloca(first.type)
        self.store(first, place)
        return place

    def scratch(self, extents: Mapping[int, int], rank: int) -> Cursor:
        """A dense array on the stack, with these axes in this order."""
        array = self._variables.alloca(FLOAT, math.prod(extents.values()))
        array.align, array.type = 64, POINTER
        strides = dict(zip(extents, dense(list(extents.values())), strict=True))
        return Cursor(array, tuple(strides.get(axis, 0) for axis in range(rank)))

    def intrinsic(self, name: str, result: ir.Type, *arguments: ir.Value, **options: Any) -> ir.Value:
        """Calls a function of LLVM or of the C library."""
        kind = ir.FunctionType(result, [x.type for x in arguments])
        return self.call(self.module.globals.get(name) or ir.Function(self.module, kind, name), arguments, **options)

    def call_pointer(self, function: ir.Value, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        typed = self.inttoptr(
            self.ptrtoint(function, INT), ir.FunctionType(result, [x.type for x in arguments]).as_pointer()
        )
        return self.call(typed, arguments)

    def repeat(self, count: Index, step: int = 1) -> Iterator[Index]:
        """`0, step, 2 * step, ...`, at least once unless `count` is the Python int 0."""
        if isinstance(count, int) and count < 2:
            yield from [0] * count
            return
        before, body, after = self.block, self.append_basic_block(), self.append_basic_block()
        end = INT(count * step) if isinstance(count, int) else self.mul(count, INT(step))
        self.branch(body)
        self.position_at_end(body)
        index = self.phi(INT)
        yield index
        following = self.add(index, INT(step), flags=["nsw"])
        index.add_incoming(INT(0), before)
        index.add_incoming(following, self.block)
        self.cbranch(self.icmp_signed("==", following, end), after, body)
        self.position_at_end(after)

    def forever(self) -> Iterator[ir.Block]:
        """It yields the block to branch to in order to leave."""
        body, after = self.append_basic_block(), self.append_basic_block()
        self.branch(body)
        self.position_at_end(body)
        yield after
        self.branch(body)
        self.position_at_end(after)

    def leave_if(self, condition: ir.Value, after: ir.Block) -> None:
        onward = self.append_basic_block()
        self.cbranch(condition, after, onward)
        self.position_at_end(onward)

    def pieces(self, cursors: Sequence[Cursor], axis: int, size: int, step: int) -> Iterator[tuple[list[Cursor], int]]:
        """The cursors at the start of each piece of an axis, and its length. Only the last may be shorter."""
        for start in self.repeat(size // step, step):
            yield [self.moved(x, axis, start) for x in cursors], step
        if size % step:
            yield [self.moved(x, axis, size - size % step) for x in cursors], size % step

    def each(self, cursors: Sequence[Cursor], extents: Mapping[int, int]) -> Iterator[list[Cursor]]:
        """The cursors at each index of some axes."""
        if not extents:
            yield list(cursors)
            return
        (axis, size), *rest = extents.items()
        for moved, _ in self.pieces(cursors, axis, size, 1):
            yield from self.each(moved, dict(rest))

    def moved(self, x: Cursor, axis: int, by: Index) -> Cursor:
        if not x.strides[axis] or (isinstance(by, int) and not by):
            return x
        offset = INT(by * x.strides[axis]) if isinstance(by, int) else self.mul(by, INT(x.strides[axis]), flags=["nsw"])
        return x._replace(pointer=self.at(x.pointer, offset, x.element))

    def at(self, pointer: ir.Value, index: ir.Value, element: ir.Type) -> ir.Value:
        return self.gep(pointer, [index], inbounds=True, source_etype=element)

    def read(self, x: Cursor, axis: int, count: int, width: int = 0) -> ir.Value:
        """`count` elements along an axis, and no memory beyond them. What fills the vector is `padded`'s zeros."""
        width = width or padded(count)
        if count == 1 or not x.strides[axis]:
            one = self.load(x.pointer, typ=ir.VectorType(x.element, 1), align=1)
            return self.shuffle(one, None, [0] * count + [1] * (width - count))
        if x.strides[axis] == 1:
            vector = self.load(x.pointer, typ=ir.VectorType(x.element, count), align=1)
            return vector if count == width else self.shuffle(vector, None, [min(i, count) for i in range(width)])
        vector = ir.VectorType(x.element, width)(None)
        for i in range(count):
            vector = self.insert_element(vector, self.load(self.moved(x, axis, i).pointer, typ=x.element), INT32(i))
        return vector

    def write(self, vector: ir.Value, x: Cursor, axis: int, count: int) -> None:
        """The first `count` elements."""
        if x.strides[axis] == 1:
            self.store(vector if vector.type.count == count else self.shuffle(vector, None, range(count)), x.pointer, 1)
            return
        for i in range(count):
            self.store(self.extract_element(vector, INT32(i)), self.moved(x, axis, i).pointer)

    def shuffle(self, x: ir.Value, y: ir.Value | None, order: Sequence[int]) -> ir.Value:
        """Elements of `x` followed by `y`, or by zeros."""
        return self.shuffle_vector(x, x.type(None) if y is None else y, _vector(INT32, tuple(order)))

    def like(self, x: ir.Value, number: float) -> ir.Value:
        element = x.type.element
        return constant(element, float(number).hex() if element == FLOAT else number, x.type.count)

    def as_words(self, x: ir.Value) -> ir.Value:
        return self.bitcast(x, ir.VectorType(INT32, x.type.count))

    def multiply_add(self, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
        return self.intrinsic(f"llvm.fma.v{c.type.count}f32", c.type, a, b, c)


def padded(count: int) -> int:
    """The next power of two. LLVM would take a vector of any other length apart."""
    return 1 << (count - 1).bit_length()


@functools.lru_cache(maxsize=256)
def constant(element: ir.Type, number: str | int, width: int) -> ir.Value:
    """A float is given by its `hex`, which tells 0 from -0."""
    return ir.VectorType(element, width)(
        [element(float.fromhex(number) if isinstance(number, str) else number)] * width
    )


@functools.cache
def _vector(element: ir.Type, values: tuple) -> ir.Value:
    return ir.VectorType(element, len(values))(list(values))
