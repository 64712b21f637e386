"""The race for return: `categorical_sac` at its defaults, against SBX at its defaults and at its best."""

import bisect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import jaxrl as rl
from benchmarks import pages
from benchmarks.records import Record
from benchmarks.returns.arm import NOTHING, Arm
from benchmarks.returns.studies.peer import BEST
from benchmarks.returns.tables import iqm, matrix, seeds, tasks_of
from benchmarks.study import Results, Study

SAC_AT_A_MILLION = {
    "HalfCheetah-v5": 11321,
    "Hopper-v5": 2787,
    "Walker2d-v5": 4536,
    "Ant-v5": 5734,
    "Humanoid-v5": 4826,
}
"""The SAC baseline in SimbaV2's result files, on the v4 tasks. A return is divided by it before tasks are pooled."""
RACE_SECONDS = 300
BEYOND = {
    "HalfCheetah-v5": {"seconds": 1800, "mark": 13_200},
    "Ant-v5": {"seconds": 600},
    "Humanoid-v5": {"seconds": 900},
}
"""On these tasks our runs go on after the race."""
SEEDS = 1, 2, 3
"""Seed 0 showed the swings that led to `averaging`, so it no longer counts as untuned."""

DEFAULTS = Arm("SBX at its defaults", "sac", "", library="sbx", seconds=RACE_SECONDS, every=1, seeds=[1])
TUNED = BEST.replace(label="SBX at its best", seconds=RACE_SECONDS, every=1, seeds=SEEDS)
OURS = Arm("`categorical_sac`", "categorical_sac", "", seconds=RACE_SECONDS, every=40_000, looks=5, seeds=SEEDS)
Score = Callable[[Record], float]


def final(run: Record) -> float:
    return run.figures["return"]


def after(seconds: float) -> Score:
    """The score of the last evaluation that had ended by then, or 0 if none had."""

    def score(run: Record) -> float:
        curve = run.figures["evaluations"]
        return [0, *curve["return"]][bisect.bisect_right(curve["seconds"], seconds)]

    return score


def pooled(results: Results, label: str, score: Score = final) -> np.ndarray:
    """`[seeds, tasks]`, as shares of SAC's return."""
    return matrix(results, label, lambda run: score(run) / SAC_AT_A_MILLION[run.task])


def runs_of(results: Results, label: str, task: str) -> list[Record]:
    return next((runs for arm, runs in results.items() if (arm.label, arm.task) == (label, task)), [])


def _rows() -> list[tuple[str, str, Score]]:
    peers = [(f"{arm.label}, 5 minutes", arm.label, final) for arm in (DEFAULTS, TUNED)]
    ours = [(f"{OURS.label}, {x:g} minute{'s' * (x > 1)}", OURS.label, after(60 * x)) for x in (1, 2.5, 5)]
    return [(NOTHING.label, NOTHING.label, final), *peers, *ours]


def lead(results: Results) -> str:
    """How soon our interquartile mean reaches that of SBX at its best, and stays there until the race ends."""
    theirs = pooled(results, TUNED.label)
    if not (theirs.size and pooled(results, OURS.label).size):
        return ""
    aim, times = rl.analysis.iqm(theirs), range(1, RACE_SECONDS + 1)
    behind = max(t for t in times if t == 1 or rl.analysis.iqm(pooled(results, OURS.label, after(t))) < aim)
    if behind == RACE_SECONDS:
        return "After five minutes, `categorical_sac` is behind SBX at its best."
    return f"From {behind + 1} seconds on, `categorical_sac` is at or above the five-minute IQM of SBX at its best."


def brief(results: Results) -> str:
    """For the README."""
    scores = {name: pooled(results, label, score) for name, label, score in _rows()}
    return pages.table(["on one core", "seeds", "IQM"], [[n, str(len(x)), iqm(x)] for n, x in scores.items() if x.size])


def table(results: Results) -> str:
    tasks, rows = tasks_of(results), []
    for name, label, score in _rows():
        cells = [seeds([score(run) for run in runs_of(results, label, task)], ".0f") or "not run" for task in tasks]
        rows.append([name, *cells, iqm(pooled(results, label, score))])
    race = pages.table(["", *tasks, "IQM (95% interval)"], rows)
    return "\n\n".join(filter(None, [race, lead(results), _beyond(results)]))


def _beyond(results: Results) -> str:
    rows = []
    for task, limit in BEYOND.items():
        if not (runs := runs_of(results, OURS.label, task)):
            continue
        budget, minutes = f"{limit['seconds'] // 60} minutes", [run.figures["seconds"] / 60 for run in runs]
        returns = list(map(final if "mark" in limit else after(limit["seconds"]), runs))
        if "mark" in limit:
            budget = f"until an evaluation reaches {limit['mark']:,}: {seeds(minutes, '.1f')} minutes"
        millions = seeds([run.figures["steps"] / 1e6 for run in runs], ".1f")
        nothing = seeds(list(map(final, runs_of(results, NOTHING.label, task))), ".0f") or "not run"
        rows.append([task, budget, seeds(returns, ".0f"), millions, f"{SAC_AT_A_MILLION[task]:,}", nothing])
    heading = ["longer runs", "time", "return", "million steps", "SAC at a million steps", NOTHING.label]
    return pages.table(heading, rows) if rows else ""


def chart(results: Results) -> Any:
    """A panel for each task, with a line for each of our seeds and a point for each of SBX's."""
    from matplotlib.figure import Figure

    tasks, figure, marks = tasks_of(results), Figure((10, 5.6), layout="constrained"), {}
    *panels, key = figure.subplots(2, math.ceil((len(tasks) + 1) / 2)).flat
    for task, ax in zip(tasks, panels, strict=False):
        for run in runs_of(results, OURS.label, task):
            curve = run.figures["evaluations"]
            (marks["categorical_sac"],) = ax.plot(np.divide(curve["seconds"], 60), curve["return"], "C0", linewidth=1)
        for arm, style in ((TUNED, "C1o"), (DEFAULTS, "C2s")):
            for run in runs_of(results, arm.label, task):
                (marks[arm.label],) = ax.plot(run.figures["seconds"] / 60, final(run), style, markeredgecolor="white")
        for run in runs_of(results, NOTHING.label, task):
            marks[NOTHING.label] = ax.axhline(final(run), color="gray", linestyle="--", linewidth=1)
        ax.set(title=task, xlabel="minutes", ylabel="greedy return", xlim=(0, None))
        ax.grid(True, alpha=0.3)
    key.legend(marks.values(), marks, loc="center", frameon=False)
    key.axis("off")
    return figure


ARMS = [
    arm.replace(task=task, scores=["same_starts"], episodes=20, **BEYOND.get(task, {}) if arm is OURS else {})
    for arm in (NOTHING, OURS, TUNED, DEFAULTS)
    for task in SAC_AT_A_MILLION
]
STUDIES = {"minutes": Study(ARMS, table, {"minutes.png": chart})}
