"""The clock, and what keeps its readings honest."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from time import perf_counter
from typing import Any

import jax
import numpy as np
from jax.experimental.compilation_cache.compilation_cache import reset_cache

FEWEST_SAMPLES = 5


def timed(call: Callable[[], Any]) -> float:
    """The seconds until the results of one call are ready."""
    began = perf_counter()
    jax.block_until_ready(call())
    return perf_counter() - began


def sample(call: Callable[[], Any], seconds: float) -> list[float]:
    """The times of as many calls as fill `seconds`, after one that is discarded."""
    timed(call)
    times: list[float] = []
    spent = 0.0
    while len(times) < FEWEST_SAMPLES or spent < seconds:
        times.append(timed(call))
        spent += times[-1]
    return times


def summary(times: Sequence[float]) -> dict[str, Any]:
    """The median and the quartiles, as a row names them."""
    low, median, high = np.quantile(times, [0.25, 0.5, 0.75]).tolist()
    return {"median_seconds": median, "low_seconds": low, "high_seconds": high, "samples": len(times)}


@contextlib.contextmanager
def without_compilation_cache() -> Iterator[None]:
    """Turns the persistent cache off, so that no compile time is that of reading a file."""
    before = jax.config.jax_enable_compilation_cache  # type: ignore[attr-defined]
    try:
        _enable_cache(False)
        yield
    finally:
        _enable_cache(before)


def _enable_cache(enabled: bool) -> None:
    jax.config.update("jax_enable_compilation_cache", enabled)
    reset_cache()  # JAX reads the setting once, at its first compilation.
