"""Stored results. Each study has a file: a JSON list with one record on each line."""

import importlib.metadata
import json
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from benchmarks.case import Settings
from jaxrl.bench.device import describe_system

RESULTS = Path(__file__).parent / "results"


class Record(NamedTuple):
    """What was measured of a case, and under which conditions.

    Attributes:
        repeat: The seed of a return, or the version of jax in a race.
        commit: The code that measured it.
        date: When it was stored, in UTC.
        system: The hardware and the libraries' versions.
    """

    label: str
    task: str
    repeat: int | str
    commit: str
    date: str
    figures: dict[str, Any]
    system: dict[str, str]
    settings: Settings


def read(folder: Path, study: str) -> list[Record]:
    path = folder / f"{study}.json"
    return [Record(**row) for row in json.loads(path.read_text("utf-8"))] if path.exists() else []


def store(folder: Path, study: str, record: Record) -> None:
    """Adds a record in place of any for the same case and repeat. Several processes may do so at once."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        kept = [x for x in read(folder, study) if x[:3] != record[:3]]
        lines = ",\n".join(json.dumps(x._asdict()) for x in [*kept, record])
        (draft := folder / ".draft").write_text(f"[\n{lines}\n]\n", "utf-8")
        draft.replace(folder / f"{study}.json")


def commit() -> str:
    """That of this checkout, with a + if its code has been edited since. Without git it is "unknown"."""

    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=RESULTS.parents[1], capture_output=True, text=True).stdout

    try:
        head, edits = git("rev-parse", "HEAD"), git("status", "--short", "jaxrl", "benchmarks", ":!benchmarks/results")
    except FileNotFoundError:
        return "unknown"
    return head[:7] + "+" * bool(edits) if head else "unknown"


def system() -> dict[str, str]:
    found, installed = describe_system(), {x.name: x.version for x in importlib.metadata.distributions()}
    versions = {name: installed[name] for name in ("jax", "gymnasium", "mujoco") if name in installed}
    return {name: found[name] for name in ("processor", "cores", "device")} | versions
