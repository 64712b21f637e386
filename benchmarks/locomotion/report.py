"""The tables and learning curves of the runs on MuJoCo."""

import statistics
from pathlib import Path
from typing import Any

from benchmarks.locomotion.cases import CASES, PUBLISHED, SHORT, results
from benchmarks.pages import table


def tables() -> dict[str, str]:
    heading = ["agent", "task", "steps", "each seed", "mean", "median minutes", "processor"]
    published = [
        [*_cells(name), f"{case.at_least:,}", f"{case.aim:,}", *case.published] for name, case in PUBLISHED.items()
    ]
    commands = "\n".join(" ".join(["jaxrl", *case.command("$seed")]) for case in CASES.values())
    return {
        "published": table([*heading, "pass mark", "aim", "CleanRL", "Zoo"], published),
        "short": table(heading, map(_cells, SHORT)),
        "commands": f"```sh\n{commands}\n```",
    }


def chart(path: Path) -> None:
    """A thin line for each seed, and a dot for its score over 100 episodes."""
    import matplotlib.pyplot as plt
    from matplotlib.ticker import EngFormatter

    figure, axes = plt.subplots(2, 3, figsize=(12, 6.4), layout="constrained")
    panels = [
        (["ppo-hopper"], "steps"),
        (["trpo-hopper"], "steps"),
        (["ppo-cheetah", "sac-cheetah"], "steps"),
        (["sac-hopper", "crossq-hopper", "sac-hopper-faster"], "steps"),
        (["sac-hopper", "crossq-hopper"], "seconds"),
        (["sql-reacher"], "steps"),
    ]
    for ax, (names, x) in zip(axes.flat, panels, strict=True):
        for index, name in enumerate(names):
            _draw(ax, name, x, f"C{index}")
        ax.set(title=CASES[names[0]].env, xlabel=x, ylabel="greedy return")
        ax.xaxis.set_major_formatter(EngFormatter(sep=""))
        ax.grid(alpha=0.3)
        ax.legend(frameon=False, fontsize="small")
    figure.savefig(path, dpi=90, metadata={"Software": None})


def _draw(ax: Any, name: str, x: str, color: str) -> None:
    for index, row in enumerate(results(name)):
        label = None if index else CASES[name].agent + CASES[name].note
        ax.plot(row["curve"][x], row["curve"]["return"], color=color, linewidth=1, alpha=0.8, label=label)
        ax.plot(row["curve"][x][-1], row["mean_return"], "o", color=color, markeredgecolor="white")


def _cells(name: str) -> list[str]:
    case, runs = CASES[name], results(name)
    start = [f"`{case.agent}`{case.note}", case.env, f"{case.steps:,}"]
    if not runs:
        return [*start, "not run", "", "", ""]
    each = "; ".join(f"{_number(row['mean_return'])} ± {_number(row['std'])}" for row in runs)
    mean = statistics.mean(row["mean_return"] for row in runs)
    missed = " (missed)" if case.at_least is not None and mean < case.at_least else ""
    minutes = statistics.median(row["curve"]["seconds"][-1] for row in runs) / 60
    processors = ", ".join(sorted({row["system"].split(",")[0] for row in runs}))
    return [*start, each, f"**{_number(mean)}**{missed}", f"{minutes:.1f}", processors]


def _number(x: float) -> str:
    return f"{x:,.0f}" if abs(x) >= 20 else f"{x:.1f}"
