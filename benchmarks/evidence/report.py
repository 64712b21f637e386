"""The tables and curves of the studies. Each shows the runs that have a row so far."""

import functools
import re
from pathlib import Path
from typing import Any

import numpy as np

import jaxrl as rl
from benchmarks import rows
from benchmarks.evidence.studies import SAC_AT_A_MILLION, STUDIES
from benchmarks.pages import table


def tables() -> dict[str, str]:
    return {name: "\n\n".join(_parts(name)) if rows.read("evidence", study=name) else _NOT_RUN for name in STUDIES}


def headline(name: str) -> str:
    """A study's means alone."""
    study = STUDIES[name]

    def cell(entry: str, task: str) -> str:
        runs = _runs(name, entry, task)
        return f"{np.mean([row['mean_return'] for row in runs]):,.0f}" if runs else "not run"

    return table(["", *study.tasks], [[x, *(cell(x, task) for task in study.tasks)] for x in study.entries])


def charts(folder: Path) -> None:
    """For each study that has runs, every seed's training returns against steps and against seconds."""
    import matplotlib.pyplot as plt

    for name, study in STUDIES.items():
        if study.marks or not (tasks := [x for x in study.tasks if rows.read("evidence", study=name, task=x)]):
            continue
        figure, axes = plt.subplots(len(tasks), 2, figsize=(10, 3 * len(tasks)), layout="constrained", squeeze=False)
        for task, pair in zip(tasks, axes, strict=True):
            for x, ax in zip(("steps", "seconds"), pair, strict=True):
                _draw(ax, name, task, x)
        figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
        figure.savefig(folder / f"evidence-{name}.png", dpi=90, metadata={"Software": None})

    figure, ax = plt.subplots(figsize=(7, 2.8), layout="constrained")  # The README's.
    _draw(ax, "minutes", "HalfCheetah-v5", "seconds")
    ax.set_xlabel("seconds on one CPU core, from the start of the process")
    ax.legend(frameon=False)
    figure.savefig(folder / "learning.png", dpi=100, metadata={"Software": None})


def _draw(ax: Any, name: str, task: str, x: str) -> None:
    from matplotlib.ticker import EngFormatter

    for index, entry in enumerate(STUDIES[name].entries):
        for seen, row in enumerate(_runs(name, entry, task)):
            label = None if seen else entry.replace("`", "")
            ax.plot(row["curve"][x], row["curve"]["return"], color=f"C{index}", linewidth=1, label=label)
    ax.set(title=task, xlabel=x, ylabel="training return", xlim=(0, None))
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.grid(alpha=0.3)


_NOT_RUN = "This study has not been run."


def _parts(name: str) -> list[str]:
    study = STUDIES[name]
    pooled = len(study.entries) > 1 and set(study.tasks) <= SAC_AT_A_MILLION.keys()
    cells = [
        [entry, *(_cell(name, entry, task) for task in study.tasks), *([_iqm(name, entry)] if pooled else [])]
        for entry in study.entries
    ]
    systems = " and ".join(
        sorted({re.sub(r"\d+ core\(s\), ", "", row["system"]) for row in rows.read("evidence", study=name)})
    )
    parts = [table(["agent", *study.tasks, *(["IQM (95% interval)"] if pooled else [])], cells), f"On {systems}."]
    peers = [label for label, entry in study.entries.items() if entry.library != "jaxrl"]
    parts += [text for peer in peers if (text := _sooner(name, next(iter(study.entries)), peer))]
    return parts if study.marks else [*parts, f"![Each seed's training returns](evidence-{name}.png)"]


@functools.cache  # Finding when one agent passes another asks for each second.
def _runs(name: str, entry: str, task: str) -> list[rows.Row]:
    return sorted(rows.read("evidence", study=name, entry=entry, task=task), key=lambda row: row["seed"])


def _cell(name: str, entry: str, task: str) -> str:
    if not (runs := _runs(name, entry, task)):
        return "not run"
    if STUDIES[name].marks:
        each = "; ".join(f"{row['seconds']:.0f}" if row["solved"] else "never" for row in runs)
        return f"**{np.median([row['seconds'] if row['solved'] else np.inf for row in runs]):.0f} s** ({each})"
    returns = [row["mean_return"] for row in runs]
    mean = f"**{np.mean(returns):,.0f}**" + (f" ({'; '.join(f'{x:,.0f}' for x in returns)})" if len(runs) > 1 else "")
    if STUDIES[name].seconds:
        return f"{mean} at {np.mean([row['steps'] for row in runs]) / 1000:,.0f}k steps"
    return f"{mean} in {np.mean([row['seconds'] for row in runs]) / 60:.0f} minutes"


def _scores(name: str, entry: str, seconds: float | None = None) -> np.ndarray | None:
    """`[seeds, tasks]`, for the seeds that have run on every task: greedy at the end, or in training at a time."""

    def score(row: rows.Row) -> float:
        if seconds is None:
            return row["mean_return"] / SAC_AT_A_MILLION[row["task"]]
        before = [x for at, x in zip(row["curve"]["seconds"], row["curve"]["return"], strict=True) if at <= seconds]
        return before[-1] / SAC_AT_A_MILLION[row["task"]] if before else -np.inf

    columns = [_runs(name, entry, task) for task in STUDIES[name].tasks]
    whole = list(zip(*columns, strict=False))
    return np.array([[score(row) for row in seed] for seed in whole]) if whole else None


def _iqm(name: str, entry: str) -> str:
    if (scores := _scores(name, entry)) is None:
        return ""
    estimate, low, high = rl.analysis.bootstrap_interval(scores)
    return f"{estimate:.2f}" + (f" ({low:.2f} to {high:.2f})" if len(scores) > 1 else "")


def _sooner(name: str, ours: str, peer: str) -> str | None:
    if (theirs := _scores(name, peer)) is None or _scores(name, ours) is None:
        return None
    goal, limit = rl.analysis.iqm(theirs), int(STUDIES[name].seconds)
    for seconds in range(1, limit + 1):
        if rl.analysis.iqm(_scores(name, ours, seconds)) >= goal:
            return (
                f"The IQM of the training returns of {ours}, which include exploration, passes the final greedy IQM of "
                f"{peer} after {seconds} s. That is {limit / seconds:.1f} times sooner."
            )
    return f"The IQM of the training returns of {ours} never passes the final greedy IQM of {peer}."
