"""Metrics as rows, and rows as strict JSON Lines."""

import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import jaxrl.files as files
from jaxrl.runs.json_text import to_json

Row = dict[str, Any]

BINS = 30

logger = logging.getLogger("jaxrl")


def summary(value: Any) -> Any:
    """A number for the shapes `()`, `[B]` and `[B, 1]`, their mean, and a histogram for any other."""
    if value is None:
        return None
    array = np.asarray(value)
    if array.shape[1:] not in ((), (1,)):
        return _histogram(array.astype(float))
    if array.size == 1:
        return array.item() if array.dtype.kind in "iu" else array.astype(float).item()
    with np.errstate(all="ignore"):
        return float(array.sum(dtype=float) / array.size)


def strict_row(step: int, values: Mapping[str, Any]) -> Row:
    """Plain JSON values with `step` first. NaN and infinity, which JSON lacks, become None."""
    stamp = {"step": int(step)}
    return json.loads(to_json(stamp | dict(values) | stamp, "a log"), parse_constant=lambda _: None)


def append(path: Path, row: Row) -> None:
    """Adds one line."""
    files.append(path, _line(row))


def read(path: Path) -> Iterator[Row]:
    """The rows, oldest first. A last line with no end is still being written, or was cut by a crash."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                return
            try:
                row = json.loads(line)
            except ValueError:
                row = None
            if isinstance(row, dict) and isinstance(row.get("step"), int):
                yield row
            else:
                logger.warning("Skipping line %d of %s, which is damaged.", number, path)


def drop_torn_line(path: Path) -> None:
    """Cuts off a last line with no end, which would otherwise swallow the next row."""
    if path.exists():
        with path.open("r+b") as file:
            whole = sum(len(line) for line in file if line.endswith(b"\n"))
            if whole < file.tell():
                file.truncate(whole)


def rewind(path: Path, step: int) -> None:
    """Drops the rows after `step`, atomically."""
    if any(row["step"] > step for row in read(path)):
        with files.replacing(path) as file:
            file.writelines(_line(row) for row in read(path) if row["step"] <= step)


def _line(row: Row) -> bytes:
    return json.dumps(row, separators=(",", ":"), allow_nan=False).encode() + b"\n"


def _histogram(array: np.ndarray) -> Row:
    finite = array[np.isfinite(array)]
    histogram: Row = {"counts": [], "edges": []}
    if finite.size:
        low, high = finite.min(), finite.max()
        # Explicit edges, because NumPy refuses to choose them over a range that is tiny beside the values.
        counts, edges = np.histogram(finite, np.linspace(low, high, BINS + 1 if low < high else 2))
        histogram = {"counts": counts.tolist(), "edges": edges.tolist()}
    return histogram | ({"non_finite": array.size - finite.size} if finite.size < array.size else {})
