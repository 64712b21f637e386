"""What the studies' tables and charts are made of."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import jaxrl as rl
from benchmarks.records import Record
from benchmarks.returns.arm import Arm
from benchmarks.study import Results, by_case

Cell = Callable[[Arm, list[Record]], str]
WHAT: dict[str, Cell] = {
    "agent": lambda arm, runs: arm.label,
    "task": lambda arm, runs: arm.task,
    "steps": lambda arm, runs: f"{arm.steps:,}",
}


def each(runs: list[Record], figure: str = "return") -> list[Any]:
    return [run.figures[figure] for run in runs if figure in run.figures]


def mean(runs: list[Record], figure: str = "return") -> float:
    return float(np.mean(each(runs, figure)))


def average(figure: str) -> Cell:
    return lambda arm, runs: f"{mean(runs, figure):z,.0f}"


def seeds(values: Sequence[float], form: str = "", *, fewest: int = 2) -> str:
    """The mean, and then each seed if there are at least `fewest`. Without a `form`, small figures get two decimals."""
    spec = "z," + (form or (".2f" if max(map(abs, values), default=0) < 20 else ".0f"))
    every = f" ({'; '.join(format(x, spec) for x in values)})" * (len(values) >= fewest)
    return f"**{np.mean(values):{spec}}**{every}" if values else ""


def mean_and_each(figure: str, form: str = "") -> Cell:
    """`seeds` of a figure. Of a list it takes the least."""
    return lambda arm, runs: seeds([float(np.min(x)) for x in each(runs, figure)], form, fewest=1)


def iqm(scores: np.ndarray) -> str:
    """With its interval, if there are several seeds."""
    if not scores.size:
        return ""
    estimate, low, high = rl.analysis.bootstrap_interval(scores)
    return f"**{estimate:.2f}**" + f" ({low:.2f} to {high:.2f})" * (len(scores) > 1)


def shown(name: str) -> Cell:
    return lambda arm, runs: f"{x:,}" if isinstance(x := arm.shown.get(name, ""), int) else x


def by_seed(columns: dict[str, Cell], text: Callable[[Arm, dict[str, Any]], str]) -> Callable[[Results], str]:
    """A table with the columns, and then one for each seed, which has the text for that run's figures."""

    def column(seed: int) -> Cell:
        return lambda arm, runs: next((text(arm, run.figures) for run in runs if run.repeat == seed), "not run")

    def table(results: Results) -> str:
        seeds = sorted({seed for arm in results for seed in arm.seeds})
        return by_case(columns | {f"seed {seed}": column(seed) for seed in seeds})(results)

    return table


def grid(results: Results, corner: str, cell: Cell) -> tuple[list[str], list[list[str]]]:
    """The heading and the rows of a table with a row for each label and a column for each task."""
    cells = {(arm.label, arm.task): cell(arm, runs) for arm, runs in results.items() if runs}
    tasks = tasks_of(results)
    return [corner, *tasks], [[x, *(cells.get((x, task), "not run") for task in tasks)] for x in labels_of(results)]


def labels_of(results: Results) -> list[str]:
    return list(dict.fromkeys(arm.label for arm in results))


def tasks_of(results: Results) -> list[str]:
    return list(dict.fromkeys(arm.task for arm in results))


def matrix(results: Results, label: str, score: Callable[[Record], float] = lambda x: x.figures["return"]) -> Any:
    """`[seeds, tasks]`, with as many seeds as have run on every task."""
    columns = {arm.task: runs for arm, runs in results.items() if arm.label == label}
    whole = zip(*(columns.get(task, []) for task in tasks_of(results)), strict=False)
    return np.array([[score(run) for run in seed] for seed in whole])


def command(arm: Arm) -> str:
    """The `jaxrl train` that trains as an arm with `preset` does."""

    def flag(name: str, value: Any) -> str:
        text = ",".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()
        return f"--{name.replace('_', '-')} {text}"

    env = [flag(name, x) if name == "action_repeat" else f"--env-arg {name}={x}" for name, x in arm.env.items()]
    flags = [flag(*pair) for pair in ({"steps": arm.steps} | arm.keywords).items()]
    return " ".join(["jaxrl train", arm.agent, arm.task, *env, *flags])


def curves(results: Results) -> Any:
    """A panel for each task and axis, with a line for each seed. A curve of greedy returns ends in its final score."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    tasks, labels, lines, axes = tasks_of(results), labels_of(results), {}, ("steps", "seconds")
    figure = Figure((4 + 3 * len(axes), 3 * len(tasks)), layout="constrained")
    panels = figure.subplots(len(tasks), len(axes), squeeze=False)
    for arm, runs in results.items():
        kind, color = "evaluations" if arm.looks else "curve", f"C{labels.index(arm.label)}"
        for x, ax in zip(axes, panels[tasks.index(arm.task)], strict=True):
            for curve, score in zip(each(runs, kind), each(runs), strict=True):
                (lines[arm.label.replace("`", "")],) = ax.plot(curve[x], curve["return"], color=color, linewidth=1)
                if arm.looks:
                    ax.plot(curve[x][-1], score, "o", color=color, markeredgecolor="white")
            ax.set(title=arm.task, xlabel=x, ylabel="greedy return" if arm.looks else "training return")
            ax.xaxis.set_major_formatter(EngFormatter(sep=""))
            ax.grid(True, alpha=0.3)
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=4, frameon=False)
    return figure
