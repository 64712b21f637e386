"""Turns results files, one for each version of jax, into tables and a chart."""

import re
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.pages import spread, table

Results = dict[str, dict[str, Any]]
"""By version of jax, then by part, then by case."""

NAMES = {"jaxrl": "jaxrl", "rejax": "rejax", "sbx": "SBX", "sb3": "SB3", "rltools": "RLtools"}
NAMES |= {"twin": "the compiled twin", "python": "jaxrl from Python"}
NAMES |= {f"{peer}+flags": f"{NAMES[peer]} with our flags" for peer in ("rejax", "sbx")}
LABEL = {"textcoords": "offset points", "va": "center", "size": 9, "bbox": {"color": "white", "pad": 0}}


def tables(results: Results) -> dict[str, str]:
    """Each part's table, in Markdown."""
    headings = {
        "speed": ["jaxrl steps/s", "return", "share of limit", "peer", "its steps/s", "its return", "ratio"],
        "first-step": ["library", "cold, s", "cached, s"],
        "solved": ["library", "seconds", "steps, by seed"],
    }
    made = {}
    for part, rows_of in {"speed": _speed_rows, "first-step": _first_step_rows, "solved": _solved_rows}.items():
        rows = [[f"`{case}`", _setting(jax, x), *row] for case, jax, x in _cases(results, part) for row in rows_of(x)]
        if rows:
            made[part] = table(["case", "jax and CPU", *headings[part]], rows)
    return made


def chart(results: Results, path: Path) -> None:
    """A bar for each ratio's median, with whiskers from its least to its greatest."""
    from matplotlib.figure import Figure

    bars: dict[str, dict[str, list[float]]] = {}
    for case, jax, result in _cases(results, "speed"):
        for peer in list(result["libraries"])[1:]:
            bars.setdefault(f"{case}, against {NAMES[peer]}", {})[jax] = ratios(result, peer)
    if not bars:
        return
    figure = Figure((8, 1.2 + 0.42 * len(bars)), layout="constrained")
    ax, height, legend = figure.subplots(), 0.8 / len(results), {}
    for row, versions in enumerate(bars.values()):
        for place, (jax, own) in enumerate(versions.items()):
            y, middle = row + (place - (len(versions) - 1) / 2) * height, statistics.median(own)
            whiskers = [[middle - min(own)], [max(own) - middle]]
            color = f"C{list(results).index(jax)}"
            legend[f"jax {jax}"] = ax.barh(y, middle, height, xerr=whiskers, color=color, error_kw={"linewidth": 1})
            ax.annotate(f"{middle:.2f}x", (max(own), y), (4, 0), **LABEL)
    ax.axvline(1, color="gray", linestyle=":")
    ax.set_yticks(range(len(bars)), list(bars))
    ax.set_xlabel("jaxrl's steps per second over the peer's")
    ax.margins(x=0.1, y=0.02)
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(legend.values(), legend, frameon=False, loc="upper right")
    figure.savefig(path, dpi=110, metadata={"Software": None})


def _cases(results: Results, part: str) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for case in dict.fromkeys(case for parts in results.values() for case in parts.get(part, {})):
        yield from ((case, jax, parts[part][case]) for jax, parts in results.items() if case in parts.get(part, {}))


def _setting(jax: str, result: dict[str, Any]) -> str:
    """The version, with the processor's family, such as Xeon."""
    return ", ".join([jax, *re.sub(r"\(R\)|,.*", "", result.get("hardware", "")).split()[1:2]])


def _speed_rows(result: dict[str, Any]) -> list[list[str]]:
    def cells(library: str) -> list[str]:
        runs = result["libraries"][library]["runs"]
        returns = [run["mean_return"] for run in runs]
        rate = statistics.median(_rate(result, run) for run in runs)
        return [f"{rate:,.0f}", "" if None in returns else f"{statistics.median(returns):,.0f}"]

    shares = [100 * run["limit_seconds"] / run["seconds"] for run in result["libraries"]["jaxrl"]["runs"]]
    share = spread(shares, 0, "%") if result["precision"] == "float32" else ""  # The limit is float32's.
    ours, others = [*cells("jaxrl"), share], list(result["libraries"])[1:]
    rows = [[*ours, NAMES[peer], *cells(peer), spread(ratios(result, peer), 2, "x")] for peer in others]
    return rows or [[*ours, "", "", "", ""]]


def _first_step_rows(result: dict[str, Any]) -> list[list[str]]:
    return [
        [NAMES[library], *(spread([run[state] for run in side["runs"]], 1) for state in ("cold", "cached"))]
        for library, side in result["libraries"].items()
    ]


def _solved_rows(result: dict[str, Any]) -> list[list[str]]:
    rows = []
    for library, side in result["libraries"].items():
        seconds = [run["seconds"] if run["steps"] else float("inf") for run in side["runs"]]
        steps = "; ".join(f"{run['steps']:,}" if run["steps"] else "unsolved" for run in side["runs"])
        rows.append([NAMES[library], spread(seconds, 0).replace("inf", "never"), steps])
    return rows


def _rate(result: dict[str, Any], run: dict[str, Any]) -> float:
    return (result["steps"] - run.get("idle_steps", 0)) / run["seconds"]


def ratios(result: dict[str, Any], peer: str) -> list[float]:
    """jaxrl's rate over the peer's, in each round."""
    rounds = zip(result["libraries"]["jaxrl"]["runs"], result["libraries"][peer]["runs"], strict=True)
    return [_rate(result, ours) / _rate(result, theirs) for ours, theirs in rounds]
