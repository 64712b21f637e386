"""Normalizes the returns of the sweeps and of the held-out runs, and sets them out in tables."""

from collections.abc import Sequence

import numpy as np

import jaxrl as rl
from benchmarks import rows
from benchmarks.defaults import held_out, tune
from benchmarks.defaults.trial import random_score
from benchmarks.pages import table

NAMES = {"jaxrl": "jaxrl", "sb3": "SB3", "sbx": "SBX"}


def normalized(returns: np.ndarray, floors: Sequence[float]) -> np.ndarray:
    """`[contenders, seeds, tasks]`, with 0 at each task's floor and 1 at its best run by any contender."""
    return (returns - floors) / (np.nanmax(returns, (0, 1)) - floors)


def tables() -> dict[str, str]:
    made = {f"tuning-{agent}": _tuning(agent) for agent in tune.CANDIDATES}
    return made | {f"held-out-{agent}": _held_out(agent) for agent in held_out.PEERS}


def _tuning(agent: str) -> str:
    labels = list(map(tune.label, tune.CANDIDATES[agent]))
    returns = _returns("tuning", agent, "candidate", labels, tune.SEEDS[agent], tune.TASKS)
    scores = normalized(returns, list(map(_floor, tune.TASKS)))
    body = [[task, *(_each(x[:, i]) for x in returns)] for i, task in enumerate(tune.TASKS)]
    summaries = [
        [f"**{name}**", *(f"{statistic(x):.2f}" for x in scores)]
        for name, statistic in {"IQM": rl.analysis.iqm, "mean": np.mean}.items()
    ]
    return table(["task", *(f"`{label}`" for label in labels)], body + summaries)


def _held_out(agent: str) -> str:
    libraries, tasks = ["jaxrl", held_out.PEERS[agent]], held_out.TASKS[agent]
    returns = _returns("held_out", agent, "library", libraries, held_out.SEEDS, tasks)
    scores = normalized(returns, list(map(_floor, tasks)))
    body = [[task, _each([_floor(task)]), *(_each(x[:, i]) for x in returns)] for i, task in enumerate(tasks)]
    body += _summaries("", scores)
    if fresh := [i for i, task in enumerate(tasks) if task in held_out.FRESH]:
        body += _summaries(f" of the last {len(fresh)}", scores[..., fresh])
    names = [NAMES[library] for library in libraries]
    better = rl.analysis.bootstrap_interval(*scores, statistic=rl.analysis.probability_of_improvement)
    return (
        table(["task", "random", *names], body)
        + f"\n\nA jaxrl run beats one of {names[1]}'s on the same task with probability "
        + "{:.2f} ({:.2f} to {:.2f}).".format(*better)
    )


def _summaries(of: str, scores: np.ndarray) -> list[list[str]]:
    iqms = ["**{:.2f}** ({:.2f} to {:.2f})".format(*rl.analysis.bootstrap_interval(x)) for x in scores]
    means = [f"{x.mean():.2f}" for x in scores]
    return [[f"**IQM{of}**", "", *iqms], [f"mean{of}", "", *means]]


def _returns(
    file: str, agent: str, key: str, contenders: Sequence[str], seeds: Sequence[int], tasks: Sequence[str]
) -> np.ndarray:
    """`[contenders, seeds, tasks]`."""
    found = {(row[key], row["seed"], row["task"]): row["mean_return"] for row in rows.read(file, agent=agent)}
    return np.array([[[found[who, seed, task] for task in tasks] for seed in seeds] for who in contenders])


def _floor(task: str) -> float:
    """The return of uniform actions. It is measured once, so that the tables need no simulator."""
    if not rows.read("uniform", task=task):
        rows.add("uniform", {"task": task, "mean_return": random_score(task.removeprefix("jaxrl/"))})
    return rows.read("uniform", task=task)[0]["mean_return"]


def _each(returns: Sequence[float]) -> str:
    return "; ".join(f"{x:,.0f}" if abs(x) >= 50 else f"{round(x, 1) + 0:.1f}" for x in returns)
