"""A result as one figure: speeds above, and below them the shares of the device's matmul rate."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxrl.analysis.plots import matplotlib
from jaxrl.text.tables import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Row = dict[str, Any]
Curves = dict[str, dict[int, Row]]
"""For each name, its rows by the size that varies."""

_COLORS, _MARKERS = 10, "osD^v"


class Column(NamedTuple):
    """What two panels, one above the other, show."""

    title: str
    size: str
    unit: str
    speed: Callable[[Row], float]
    curves: Curves


def draw(rows: Sequence[Row], title: str, caption: Sequence[str]) -> "Figure":
    """A column for each of batch size, members and environments that was measured."""
    columns = [column for column in _columns(rows) if column.curves]
    names = list(dict.fromkeys(name for column in columns for name in column.curves))
    figure = matplotlib("pyplot").figure(figsize=(max(4 * len(columns), 8), 7), layout="constrained")
    ticker, plain = matplotlib("ticker"), {"parse_math": False, "usetex": False}
    panels = figure.subplots(2, len(columns), sharex="col", squeeze=False, height_ratios=(3, 2))
    for column, (above, below) in zip(columns, panels.T, strict=True):
        for name, curve in column.curves.items():
            sizes, number = sorted(curve), names.index(name)
            style = {"color": f"C{number % _COLORS}", "marker": _MARKERS[number // _COLORS % len(_MARKERS)]}
            above.loglog(sizes, [column.speed(curve[n]) for n in sizes], label=printable(name), **style)
            below.plot(sizes, [curve[n]["matmul_share"] for n in sizes], **style)
        above.set(title=column.title, ylabel=column.unit)
        above.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5), numticks=99))
        above.yaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        low, high = above.get_ylim()
        above.set_ylim(low / 1.6, high * 1.6)  # Even a flat curve then has a tick.
        above.legend(frameon=False, fontsize="small", ncols=1 + len(column.curves) // 14)
        measured = sorted({n for curve in column.curves.values() for n in curve})
        below.set_xticks(measured, [f"{n:,}" for n in measured], fontsize="small", rotation=45 * (len(measured) > 7))
        below.set(xlabel=column.size, ylabel="share of the matmul rate")
        below.set_ylim(0, max(1, below.get_ylim()[1]))
        below.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    for ax in panels.flat:
        ax.minorticks_off()
        ax.grid(alpha=0.3)
        ax.spines[["top", "right"]].set_visible(False)
    figure.suptitle(printable(title), fontweight="bold", **plain)
    figure.supxlabel("\n".join(map(printable, caption)), fontsize="medium", **plain)
    return figure


def _columns(rows: Sequence[Row]) -> list[Column]:
    def curves(mode: str, size: str, chosen: Sequence[Row] = rows) -> Curves:
        own = [row for row in chosen if row["mode"] == mode]
        return {row["name"]: {x[size]: x for x in own if x["name"] == row["name"]} for row in own}

    def steps(row: Row) -> float:
        return row["steps_per_second"]

    def samples(row: Row) -> float:
        return steps(row) * row["batch_size"]

    smallest = {name: min(curve) for name, curve in curves("vmap", "batch_size").items()}
    small = [row for row in rows if row["batch_size"] == smallest.get(row["name"])]
    alone = curves("jit", "members", small)
    together = {name: alone.get(name, {}) | curve for name, curve in curves("vmap", "members", small).items()}
    return [
        Column("Gradient steps under jit", "batch size", "samples per second", samples, curves("jit", "batch_size")),
        Column("Gradient steps under vmap", "members", "steps per second, all members", steps, together),
        Column("Training", "environments", "environment steps per second", steps, curves("train", "batch_size")),
    ]
