"""The numbers in an episode's last `info`. Workers import this, so it needs no JAX."""

import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np


def scalars(info: Any, batch: tuple[int, ...] = ()) -> dict[str, Any]:
    """The entries that are one real number or flag, or have the shape `batch`. An `info` that is no dict has none."""
    return {str(name): x for name, x in info.items() if _is_scalar(x, batch)} if isinstance(info, Mapping) else {}


def finite_numbers(info: Any) -> dict[str, float]:
    """Those of its scalars that can be averaged, as floats."""
    return {name: float(x) for name, x in scalars(info).items() if abs(float(x)) < math.inf}


class Means:
    """The mean of each name over the episodes that reported it."""

    def __init__(self, infos: Iterable[Mapping[str, float]] = ()) -> None:
        self._sums: dict[str, tuple[float, int]] = {}
        for info in infos:
            self.add(info)

    def add(self, info: Mapping[str, float]) -> None:
        """Takes in one episode's numbers."""
        for name, x in info.items():
            total, count = self._sums.get(name, (0.0, 0))
            self._sums[name] = total + x, count + 1

    def read(self) -> dict[str, float]:
        """The means, by name."""
        return {name: total / count for name, (total, count) in sorted(self._sums.items())}


def _is_scalar(x: Any, batch: tuple[int, ...]) -> bool:
    if isinstance(dtype := getattr(x, "dtype", None), np.dtype):
        return getattr(x, "shape", None) == batch and dtype.kind in "biuf"
    return not batch and isinstance(x, int | float) and abs(x) <= sys.float_info.max
