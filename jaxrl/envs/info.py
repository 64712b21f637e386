"""The numbers in an episode's last `info`. Workers import this, so it needs no JAX."""

import math
import sys
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

SUCCESS = "is_success", "success"
"""An episode that does not report these, as when a time limit cuts it off, has not succeeded."""

_DEPTH = 3
"""How far dicts are followed into one another, since one may hold itself."""


def scalars(info: Any, batch: tuple[int, ...] = ()) -> dict[str, Any]:
    """The entries that are one real number or flag, or have the shape `batch`. An `info` that is no dict has none.

    Those of inner dicts are named by their paths, such as `episode/r`.
    """
    return {name: x for name, x in _entries(info, _DEPTH) if _is_scalar(x, batch)} if isinstance(info, Mapping) else {}


def finite_numbers(info: Any) -> dict[str, float]:
    """Those of its scalars that can be averaged, as floats."""
    if type(info) is dict and not info:
        return {}
    return {name: float(x) for name, x in scalars(info).items() if abs(float(x)) < math.inf}


class Means:
    """The mean of each name over the episodes that reported it."""

    def __init__(self, infos: Iterable[Mapping[str, float]] = ()) -> None:
        self._sums: dict[str, tuple[float, int]] = {}
        self._episodes = 0
        for info in infos:
            self.add(info)

    def add(self, info: Mapping[str, float]) -> None:
        """Takes in one episode's numbers."""
        self._episodes += 1
        for name, x in info.items():
            total, count = self._sums.get(name, (0.0, 0))
            self._sums[name] = total + x, count + 1

    def read(self, always: Container[str] = SUCCESS) -> dict[str, float]:
        """The means, by name. Those named in `always` count as 0 where they were not reported."""
        sums = sorted(self._sums.items())
        return {name: total / (self._episodes if name in always else count) for name, (total, count) in sums}


def _entries(info: Mapping, depth: int) -> Iterator[tuple[str, Any]]:
    for name, x in info.items():
        if not isinstance(x, Mapping):
            yield str(name), x
        elif depth and all(isinstance(key, str) for key in x):  # Other keys make a table, such as counts by cell.
            yield from ((f"{name}/{inner}", y) for inner, y in _entries(x, depth - 1))


def _is_scalar(x: Any, batch: tuple[int, ...]) -> bool:
    if isinstance(dtype := getattr(x, "dtype", None), np.dtype):
        return getattr(x, "shape", None) == batch and dtype.kind in "biuf"
    return not batch and isinstance(x, int | float) and abs(x) <= sys.float_info.max
