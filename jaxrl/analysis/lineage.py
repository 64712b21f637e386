"""Draws how a population's settings changed."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jaxrl.analysis.plots import matplotlib
from jaxrl.analysis.rows import Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def ancestry(rows: Sequence[Row], run: int) -> list[Row]:
    """The rows whose values trained the weights that `run` ends with, oldest first."""
    found: list[Row] = []
    for row in reversed(rows):
        if row["run"] == run:
            found, run = [row, *found], row["parent"]
    return found


def plot_lineage(rows: Sequence[Row], evaluations: Sequence[Sequence[Row]], winner: int) -> "Figure":
    """Every run's evaluations and values in gray, and in color those of the winner's ancestors."""
    names, line = list(rows[0]["values"]), ancestry(rows, winner)
    end = max(row["step"] for own in evaluations for row in own)
    size = 7, 2.4 * (len(names) + 1)
    figure, axes = matplotlib("pyplot").subplots(len(names) + 1, sharex=True, figsize=size, layout="constrained")

    def draw(scores: Sequence[Row], changes: Sequence[Row], **style: object) -> None:
        axes[0].plot([x["step"] for x in scores], [x["mean_return"] for x in scores], **style)
        for name, ax in zip(names, axes[1:], strict=True):
            values = [x["values"][name] for x in changes]
            ax.step([*(x["step"] for x in changes), end], [*values, values[-1]], where="post", **style)

    for run, own in enumerate(evaluations):
        draw(own, [row for row in rows if row["run"] == run], color="0.75", linewidth=1)
    spans = zip(line, [*(row["step"] for row in line[1:]), end], strict=True)
    scores = [x for row, stop in spans for x in evaluations[row["run"]] if row["step"] < x["step"] <= stop]
    draw(scores, line, color="C0", linewidth=2, label="the winner's ancestors")
    for name, ax in zip(names, axes[1:], strict=True):
        values = [row["values"][name] for row in rows]
        ax.set_ylabel(name, parse_math=False)
        ax.set_yscale("log" if 0 < 10 * min(values) <= max(values) else "linear")
    axes[0].set_ylabel("greedy return")
    axes[0].legend(fontsize="small")
    axes[-1].set_xlabel("environment steps of each run")
    axes[-1].xaxis.set_major_formatter(matplotlib("ticker").EngFormatter(sep=""))
    return figure
