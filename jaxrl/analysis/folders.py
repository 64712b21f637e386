"""Finds run folders, and pools those that differ only in their seed."""

import collections
import dataclasses
import json
import logging
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxrl.analysis.populations import PopulationFolder, joined
from jaxrl.errors import UsageError
from jaxrl.runs import manifest, upgrade
from jaxrl.runs.description import Description
from jaxrl.runs.folder import DIVERGED, RunFolder

logger = logging.getLogger("jaxrl")

Seed = RunFolder | PopulationFolder
"""One independent sample of a setting."""


@dataclasses.dataclass(frozen=True)
class Group:
    """The seeds of one setting. Its label is the agent's name, and the keywords that set it apart."""

    label: str
    runs: list[Seed]


def find_runs(paths: Iterable[str | os.PathLike[str]]) -> list[RunFolder]:
    """Every run at or beneath the paths, once each."""
    runs: dict[Path, RunFolder] = {}
    for path in map(Path, paths):
        if not path.is_dir() or (path / manifest.NAME).exists():
            found = [_opened(path)]
        else:
            found = []
            for folder in sorted({file.parent for name in (manifest.NAME, DIVERGED) for file in path.rglob(name)}):
                try:
                    found.append(_opened(folder))
                except UsageError as error:
                    logger.warning("Left out: %s", error)
        if not found:
            raise UsageError(f"There is no run in or beneath {path}. Give a folder that training or a sweep wrote to.")
        runs |= {run.path.resolve(): run for run in found}
    return list(runs.values())


def by_environment(runs: Sequence[RunFolder]) -> dict[str, list[Group]]:
    """The groups of each environment. An environment with other arguments or wrappers is another environment."""
    environments = {}
    for namesakes in _split(joined(runs), _env_name):
        variants = _split(namesakes, lambda run: _json(run.settings["env"]))
        for variant, label in zip(variants, _labels(variants, _env_name(namesakes[0]), "env"), strict=True):
            agents = _split(variant, lambda run: run.settings["agent"])
            environments[label] = [group for same_agent in agents for group in _groups(same_agent)]
    return environments


def diverged(run: Seed) -> bool:
    """Whether the run is marked as diverged."""
    return run.divergence() is not None


def repeats_a_seed(runs: Sequence[Seed]) -> bool:
    """Whether two of the runs have the same seed."""
    return len({run.settings["seed"] for run in runs}) < len(runs)


def _opened(path: Path) -> RunFolder:
    run = RunFolder(path)
    match run.settings:
        case {"agent": str(), "env": dict(), "seed": int(), "keywords": dict()}:
            return run
    raise UsageError(f"The run in {path} does not record an agent, an environment and a seed, as training does.")


def _groups(runs: list[Seed]) -> list[Group]:
    settings = _split(runs, lambda run: _json(run.settings["keywords"]))
    settings.sort(key=lambda same: [_order(x) for _, x in sorted(same[0].settings["keywords"].items())])
    groups: list[Group] = []
    for same, label in zip(settings, _labels(settings, runs[0].settings["agent"], "keywords"), strict=True):
        apart = _alike(same)
        places = [part[0].path.parent for part in apart]
        places = places if len(set(places)) == len(apart) else [part[0].path for part in apart]
        groups += map(Group, [f"{label} in {x}" for x in places] if len(apart) > 1 else [label], apart)
    return groups


def _alike(runs: list[Seed]) -> list[list[Seed]]:
    """Runs with the same keywords, split by the rest of their descriptions."""
    described = {run: _described(run) for run in runs}
    parts = _split(runs, lambda run: described[run].group)
    versions = _split(runs, lambda run: _json((x := described[run].computation) and x.versions))
    # Checksums do not compare across versions. So runs are pooled without them, unless they differ within a version.
    if all(len({_json(x.programs) for run in same if (x := described[run].computation)}) < 2 for same in versions):
        parts = _split(runs, lambda run: described[run].replace(computation=None).group)
    if len({_removed_keywords(run) for run in runs} - {None}) > 1:  # New seeds may join one old setting.
        parts = [x for same in parts for x in _split(same, _removed_keywords)]
    # A seed that repeats betrays a difference that no folder records, such as a number in a Gymnasium wrapper.
    return [x for same in parts for x in (_split(same, _parent) if repeats_a_seed(same) else [same])]


def _described(run: Seed) -> Description:
    return Description.read(_first(run).path, {"settings": run.settings})


def _removed_keywords(run: Seed) -> str | None:
    """Those with which an earlier release trained it, if they gave other than today's behavior."""
    removed = manifest.read(_first(run).path).get("format_1")
    return None if removed is None else _json(upgrade.keywords(removed, run.settings["agent"]))


def _first(run: Seed) -> RunFolder:
    return run if isinstance(run, RunFolder) else min(run.runs, key=lambda x: x.settings["seed"])


def _parent(run: Seed) -> Path:
    return run.path.resolve().parent


def _labels(parts: list[list[Seed]], name: str, field: str) -> list[str]:
    """For each part, `name` and the entries of `settings[field]` on which the parts disagree."""
    records: list[Mapping[str, Any]] = [part[0].settings[field] for part in parts]
    shown = [{key: f"{key}={x if isinstance(x, str) else _json(x)}" for key, x in record.items()} for record in records]
    differing = sorted(key for key in set().union(*shown) if len({texts.get(key) for texts in shown}) > 1)
    return [" ".join([name, *(texts[key] for key in differing if key in texts)]) for texts in shown]


def _split(runs: Sequence[Seed], key: Callable[[Seed], Hashable]) -> list[list[Seed]]:
    parts = collections.defaultdict(list)
    for run in runs:
        parts[key(run)].append(run)
    return list(parts.values())


def _env_name(run: Seed) -> str:
    return str(run.settings["env"].get("id") or run.settings["env"].get("name"))


def _order(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (0, _json(value))


def _json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
