"""A result file: a JSON list with one run on each line, which grows as runs finish."""

import json
from pathlib import Path
from typing import Any

from filelock import FileLock

RESULTS = Path(__file__).parent / "results"
Row = dict[str, Any]


def read(name: str, **where: object) -> list[Row]:
    """The rows of `results/<name>.json` that have the given values."""
    path = RESULTS / f"{name}.json"
    rows = json.loads(path.read_text()) if path.exists() else []
    return [row for row in rows if all(row.get(key) == value for key, value in where.items())]


def add(name: str, row: Row) -> None:
    """Appends a row. Several processes may do so at once."""
    RESULTS.mkdir(exist_ok=True)
    with FileLock(RESULTS / ".lock"):
        draft = RESULTS / ".draft"
        draft.write_text("[\n" + ",\n".join(map(json.dumps, [*read(name), row])) + "\n]\n")
        draft.replace(RESULTS / f"{name}.json")
