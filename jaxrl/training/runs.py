"""The result of a sweep."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxrl.analysis import plot_curves, tidy
from jaxrl.training.run import Run


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Runs:
    """A sweep's runs, indexed like `scores`: `runs[i, j, k]` has the grid's values i and j, and the seed k.

    Attributes:
        grid: The values of each key.
        seeds: The seeds.
        scores: Each run's mean return in its final evaluation, with one axis per grid key and a last one for seeds.
            It is NaN for a run that diverged or did not finish.
        diverged: The error of each run that diverged, by its index.
    """

    grid: Mapping[str, Sequence[Any]]
    seeds: Sequence[int]
    scores: np.ndarray
    diverged: Mapping[tuple[int, ...], str]
    _runs: Mapping[tuple[int, ...], Run]

    def __getitem__(self, index: int | tuple[int, ...]) -> Run:
        index = index if isinstance(index, tuple) else (index,)
        if len(index) != self.scores.ndim:
            raise IndexError(f"A run has one index for each of {[*self.grid, 'seed']}; got {index}.")
        return self._runs[tuple(range(size)[i] for size, i in zip(self.scores.shape, index, strict=True))]

    def __iter__(self) -> Iterator[Run]:
        return (run for _, run in sorted(self._runs.items()))

    def __len__(self) -> int:
        return len(self._runs)

    def point(self, index: Sequence[int]) -> dict[str, Any]:
        """The grid's values at an index."""
        return {name: values[i] for (name, values), i in zip(self.grid.items(), index, strict=False)}

    def label(self, index: Sequence[int]) -> str:
        """The grid's values at an index, as text."""
        return ", ".join(f"{name}={shown(value)}" for name, value in self.point(index).items()) or "all seeds"

    def plot(self, metric: str = "return", ax: Any = None) -> Any:
        """One curve per grid point: the interquartile mean over seeds, with a bootstrap band. Returns the axes."""
        groups: dict[str, list] = {}
        for index, run in sorted(self._runs.items()):
            groups.setdefault(self.label(index), []).append(run.metrics)
        return plot_curves(groups, metric=metric, ax=ax)

    def table(self) -> list[dict[str, Any]]:
        """One row per run, step and metric, for `pandas.DataFrame`."""
        runs = sorted(self._runs.items())
        return tidy((self.point(index) | {"seed": self.seeds[index[-1]]}, run.metrics) for index, run in runs)

    def __repr__(self) -> str:
        sizes = "".join(f"{name}: {len(values)}, " for name, values in self.grid.items())
        return f"Runs({sizes}seeds: {len(self.seeds)}, diverged: {len(self.diverged)})"


def shown(value: Any) -> str:
    """A grid value as text that is the same in every process."""
    return getattr(value, "__name__", type(value).__name__) if callable(value) else str(value)
