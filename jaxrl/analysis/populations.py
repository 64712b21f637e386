"""A population's runs, read as one. They copy each other, so no score is owed to one run's seed or first values."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxrl.analysis.rows import Row
from jaxrl.errors import UsageError
from jaxrl.runs import manifest
from jaxrl.runs.folder import RunFolder

LINEAGE = "lineage.jsonl"


def leaders(evaluations: Sequence[Sequence[Row]], rows: Sequence[Sequence[Row]]) -> list[Row]:
    """One series from those of all the runs: up to each evaluation, the `rows` of the run that was best in it."""
    best: dict[int, tuple[float, int]] = {}
    for run, own in enumerate(evaluations):
        for row in own:
            if (score := row.get("mean_return")) is not None and score > best.get(row["step"], (-math.inf,))[0]:
                best[row["step"]] = score, run
    steps = sorted(best)
    return [
        x
        for start, end in zip([-1, *steps], steps, strict=False)
        for x in rows[best[end][1]]
        if start < x["step"] <= end
    ]


class PopulationFolder:
    """Stands in for a `RunFolder`. Its settings give the range of each value that its runs began with.

    Args:
        path: The sweep's folder, or that of a run which was taken out of it.
        runs: Those to read.
    """

    def __init__(self, path: Path, runs: Sequence[RunFolder]) -> None:
        self.path, self.runs = path, runs
        everyone = list(_settings_beneath(path))
        first = min(everyone, key=lambda settings: settings["seed"])
        keywords = {name: _range([x["keywords"].get(name) for x in everyone]) for name in first["keywords"]}
        self.settings: dict[str, Any] = first | {"keywords": keywords}

    def metrics(self) -> list[Row]:
        """Those of the run that led at the next evaluation."""
        return leaders([run.evaluations() for run in self.runs], [run.metrics() for run in self.runs])

    def evaluations(self) -> list[Row]:
        """The best at each step."""
        evaluations = [run.evaluations() for run in self.runs]
        return leaders(evaluations, evaluations)

    def divergence(self) -> str | None:
        """The first run's error, if every run has diverged."""
        errors = [run.divergence() for run in self.runs]
        return errors[0] if all(x is not None for x in errors) else None


def joined(runs: Sequence[RunFolder]) -> list[RunFolder | PopulationFolder]:
    """The runs, with those of each population as one."""
    alone, populations = list[RunFolder | PopulationFolder](), dict[Path, list[RunFolder]]()
    for run in runs:
        if "evolve" in run.settings["keywords"]:
            path = run.path.resolve()
            populations.setdefault(next((x for x in path.parents if (x / LINEAGE).is_file()), path), []).append(run)
        else:
            alone.append(run)
    return alone + [PopulationFolder(path, own) for path, own in populations.items()]


def _settings_beneath(path: Path) -> Iterator[dict[str, Any]]:
    for file in sorted(path.rglob(manifest.NAME)):
        with contextlib.suppress(UsageError):  # Whoever looked for runs there has reported it.
            yield RunFolder(file.parent).settings


def _range(values: list[Any]) -> Any:
    """Of a run that is alone, any float may have changed."""
    if not all(isinstance(x, float) for x in values):
        return values[0]
    if len(values) == 1:
        return "unknown"
    return values[0] if min(values) == max(values) else f"{min(values)}..{max(values)}"
