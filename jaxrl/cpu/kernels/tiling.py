"""Cuts a nest into blocks that fit the caches, and a block into tiles that fit the registers.

Costs are rough counts of vector instructions. The order in which a sum is taken depends on the nest and on the width
of the registers, and never on the number of threads.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from jaxrl.cpu.kernels.nest import Access, Nest, dense

_ROWS = _DEPTH = 256
"""The most rows of a block, and the most terms of its sums that are taken in one part."""
_RUN = 2**13
"""The elements of a block that streams through memory once."""
_THREAD_COST = 2**11
"""The least work that is worth handing to another thread."""
_NEGLIGIBLE = 2**12


class Tiling(NamedTuple):
    """A block spans two axes of the result, and the summed ones. Each block of the result is a task for a thread.

    Attributes:
        rows: The first of those axes.
        columns: The second.
        along: The axis that vectors lie along: `columns`, or the last summed one where the result is narrow.
        cost: Of the whole nest.
        block: Its size along each axis.
        tile: The rows and columns that are summed in registers at a time.
        threads: The most that are of use.
    """

    rows: int
    columns: int
    along: int
    cost: float
    block: tuple[int, ...] = ()
    tile: tuple[int, int] = (1, 1)
    threads: int = 1


def is_efficient(nest: Nest, lanes: int) -> bool:
    """False for layouts that would leave most lanes idle, such as a batch of 3 by 3 matrices."""
    scalar = math.prod(nest.sizes) * max(1, len(nest.steps))
    return _cheapest(nest, lanes).cost <= max(scalar / 2, _NEGLIGIBLE)


def tiled(nest: Nest, lanes: int) -> Tiling:
    """For registers of `lanes` floats. There are 32 of 16 floats, or 16 of 8."""
    tiling, sizes, rank = _cheapest(nest, lanes), nest.sizes, len(nest.shape)
    threads = max(1, int(tiling.cost // _THREAD_COST))
    rows, columns, block = tiling.rows, tiling.columns, [1] * rank + list(nest.summed)
    if not nest.factors:
        block[columns], tile = min(sizes[columns], _RUN), (1, 1)
        block[rows] = _even(sizes[rows], _RUN // block[columns])
    elif tiling.along == columns:
        block[columns] = min(sizes[columns], lanes * lanes // 4)
        tile = min(6 * (lanes // 4) // -(-block[columns] // lanes), 12), block[columns]
        block[rank] = _even(sizes[rank], max(1, _DEPTH // math.prod(sizes[rank + 1 :])))
        block[rows] = _even(sizes[rows], _ROWS)
    else:
        block[rows], block[columns] = _even(sizes[rows], _ROWS), _even(sizes[columns], 4)
        block[rank] = min(sizes[rank], max(1, _RUN // math.prod(sizes[rank + 1 :])))
        tile = max(1, 4 // block[columns]), block[columns]
    # Threads get rows of their own where they can, so that each finds its part of the last layer in its own cache.
    while block[rows] > 24 and math.prod(tasks := counts(nest, block)) < min(threads, max(4, 2 * tasks[columns])):
        block[rows] = -(-block[rows] // 2)
    return tiling._replace(block=tuple(block), tile=tile, threads=threads)


def counts(nest: Nest, block: Sequence[int]) -> list[int]:
    """How many blocks lie along each axis of the result."""
    return [-(-size // step) for size, step in zip(nest.shape, block, strict=False)]


def _even(size: int, most: int) -> int:
    """The size of the fewest equal parts that are at most this long."""
    return -(-size // -(-size // most))


def _cheapest(nest: Nest, lanes: int) -> Tiling:
    last = len(nest.shape) - 1
    axes = [last] if not nest.factors else [*range(last, -1, -1), len(nest.sizes) - 1]
    return min((_along(nest, axis, lanes) for axis in axes), key=lambda tiling: tiling.cost)


def _along(nest: Nest, along: int, lanes: int) -> Tiling:
    sizes, rank, results = nest.sizes, len(nest.shape), math.prod(nest.shape)
    total, streamed = math.prod(sizes), [x for x in nest.factors if x.strides[along]]

    def longest(*but: int) -> int:
        """Among the axes that reuse a vector, if there are any."""
        axes = [axis for axis in range(rank) if axis not in but]
        return max(axes, key=lambda i: (sizes[i] > 1, sum(not x.strides[i] for x in streamed), sizes[i], i))

    rows = longest(along) if nest.factors else along - 1
    columns = along if along < rank else longest(rows)
    vectors = total / sizes[along] * -(-sizes[along] // lanes)
    starting = 40 * results / (sizes[rows] * sizes[columns])  # Each matrix is at least one task.
    if not nest.factors:
        gathered = sum(x.strides[along] not in (0, 1) for x in nest.inputs)
        return Tiling(rows, columns, along, starting + vectors * 4 * len(nest.steps) + 2 * total * gathered)

    def packing(x: Access) -> float:
        reuse = math.prod(min(sizes[axis], _ROWS) for axis in {rows, columns} - {along} if not x.strides[axis])
        transposes = any(x.strides[axis] == 1 and sizes[axis] >= lanes for axis in (rows, *range(rank, len(sizes))))
        return total / reuse * (0.3 if transposes else 2) * (x.strides[along] != 1)

    if along >= rank:
        vectors = 1.5 * vectors + 10 * results  # Each result is added up across the lanes.
    elif dense(nest.shape)[along] != 1:
        vectors += 2 * results  # Each is stored by itself.
    return Tiling(rows, columns, along, starting + vectors + sum(map(packing, streamed)))
