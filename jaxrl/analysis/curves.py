"""Joins the learning curves of several seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxrl.analysis.rows import Row, series
from jaxrl.analysis.statistics import central_range, middle_mean

_MOST_POINTS = 1000
_RESAMPLES = 1000


class Curve(NamedTuple):
    """At each step, the interquartile mean, its 95% bootstrap interval, and how many seeds have a value."""

    steps: np.ndarray
    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray
    seeds: np.ndarray


def curve(seeds: Sequence[Sequence[Row]], metric: str) -> Curve:
    """Each seed is interpolated between its own points, and is never extended past its first or last."""
    logged = [(steps, values) for steps, values in (series(rows, metric) for rows in seeds) if len(steps)]
    grid = np.unique(np.concatenate([[], *(steps for steps, _ in logged)]))
    grid = grid[np.linspace(0, len(grid) - 1, min(len(grid), _MOST_POINTS)).round().astype(int)]
    aligned = np.array([np.interp(grid, steps, values, left=np.nan, right=np.nan) for steps, values in logged])

    estimate, low, high = np.full((3, len(grid)), np.nan)
    counts = np.zeros(len(grid), int)
    # Every step reuses these draws, so that the band wavers with the data and not with the resampling.
    draws = np.random.default_rng(0).random((_RESAMPLES, len(logged)))
    for index, column in enumerate(aligned.T):
        values = column[np.isfinite(column)]
        counts[index] = n = len(values)
        if n:
            estimate[index] = middle_mean(values)
        if n > 1:
            low[index], high[index] = central_range(middle_mean(values[(draws[:, :n] * n).astype(int)]), 0.95)
    return Curve(grid, estimate, low, high, counts)
