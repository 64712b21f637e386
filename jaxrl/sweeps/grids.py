"""Checks the grid and the seeds of a sweep, and which of its keys can be traced."""

import numbers
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.core import Agent
from jaxrl.errors import UsageError
from jaxrl.sweeps.results import shown
from jaxrl.training.options import TrainOptions

MOST_RUNS = 100_000
MOST_OPEN = 128
"""Each saved run that trains at once holds files open, and systems commonly allow 1,024 or fewer."""
_BY_NAME = "To sweep over other objects, give names and look them up in the factory."


def checked_grid(grid: Mapping[str, Iterable[Any]]) -> dict[str, list[Any]]:
    checked = {}
    for name, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise UsageError(f"grid[{name!r}] must be a list of values; got {values!r}.")
        values = [x.item() if isinstance(x, np.generic | jax.Array) else x for x in values]
        if any(isinstance(x, float) for x in values):
            values = [float(x) if type(x) is int else x for x in values]
        checked[name] = [tuple(x) if isinstance(x, list) else x for x in values]
        names = list(map(shown, checked[name]))
        if not values or len(set(names)) < len(names):
            raise UsageError(f"grid[{name!r}] needs at least one value, and no two with the same name. {_BY_NAME}")
        if any(" at 0x" in text for text in names) or not all(isinstance(x, Hashable) for x in checked[name]):
            raise UsageError(f"grid[{name!r}] needs numbers, strings, tuples or named functions. {_BY_NAME}")
    return checked


def checked_seeds(seeds: int | Sequence[int]) -> list[int]:
    listed = range(min(int(seeds), MOST_RUNS + 1)) if isinstance(seeds, numbers.Integral) else seeds
    checked = [TrainOptions(seed=seed).seed for seed in listed] if isinstance(listed, Iterable) else []
    if not checked or len(set(checked)) < len(checked):
        raise UsageError(f"seeds must be a count of 1 or more, or a list of distinct seeds; got {seeds!r}.")
    return checked


def can_trace(factory: Callable[..., Agent], point: dict[str, Any], name: str) -> bool:
    """Whether the agent can be built from a traced value, or uses this float to decide a shape or a branch."""
    try:
        jax.eval_shape(lambda value: factory(**point | {name: value}).init(jax.random.key(0)), np.float32(point[name]))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError, TypeError):
        return False
    return True
