"""What one kernel computes: a nest of loops over strided arrays."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self


class Access(NamedTuple):
    """The element at an index lies at `offset + sum(index * strides)` in its buffer."""

    strides: tuple[int, ...]
    offset: int = 0
    dtype: str = "float32"


class Step(NamedTuple):
    """An operation of `arithmetic.py` on earlier values, by their positions. A "constant" has a number instead."""

    operation: str
    arguments: tuple


class Nest(NamedTuple):
    """For each index of `shape`, a list of values is worked out, and some are stored.

    The list starts with the sum over `summed` of the product of the two `factors`, if there are any. It goes on with
    an element of each of the `inputs`, and the result of each of the `steps`.

    Attributes:
        factors: Their strides are for the axes of `shape`, and then those of `summed`.
        outputs: The positions of the values that are stored, each in a dense array of `shape`.
        bfloat16: Whether the factors are rounded to that type.
    """

    shape: tuple[int, ...]
    summed: tuple[int, ...] = ()
    factors: tuple[Access, ...] = ()
    inputs: tuple[Access, ...] = ()
    steps: tuple[Step, ...] = ()
    outputs: tuple[int, ...] = (0,)
    bfloat16: bool = False

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.shape + self.summed

    def merged(self) -> Self:
        """The same in the fewest loops, but with at least three over `shape`, and one over a product's `summed`."""
        rank = len(self.shape)
        kept = merge([(n, *(x.strides[i] for x in self.factors + self.inputs)) for i, n in enumerate(self.shape)])
        sums = [(n, *(x.strides[rank + i] for x in self.factors)) for i, n in enumerate(self.summed)]
        sums = merge(sorted(sums, key=lambda axis: (-abs(axis[2]), -abs(axis[1]))))
        once = (1,) + (0,) * len(self.factors + self.inputs)
        kept, sums = [once] * (3 - len(kept)) + kept, (sums or [once]) if self.factors else []

        def along(accesses: Sequence[Access], axes: list, first: int) -> tuple[Access, ...]:
            return tuple(x._replace(strides=tuple(axis[i] for axis in axes)) for i, x in enumerate(accesses, first))

        return self._replace(
            shape=tuple(axis[0] for axis in kept),
            summed=tuple(axis[0] for axis in sums),
            factors=along(self.factors, kept + sums, 1),
            inputs=along(self.inputs, kept, 1 + len(self.factors)),
        )


def merge(axes: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Each axis is a size and some strides. Neighbors become one where all strides allow, and a size of 1 goes."""
    merged: list[tuple[int, ...]] = []
    for size, *strides in (axis for axis in axes if axis[0] > 1):
        continues = merged and list(merged[-1][1:]) == [size * stride for stride in strides]
        merged.append((size * merged.pop()[0] if continues else size, *strides))
    return merged


def dense(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides of an array in row-major order. An axis of size 1 has none."""
    return tuple(math.prod(shape[axis + 1 :]) if size > 1 else 0 for axis, size in enumerate(shape))
