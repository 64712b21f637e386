"""The race's tables and its chart. A table has rows for each record, which is one workload on one version of jax."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any

from benchmarks import pages
from benchmarks.pages import spread
from benchmarks.race.workload import Workload
from benchmarks.records import Record
from benchmarks.study import Results

NAMES = {"jaxrl": "jaxrl", "rejax": "rejax", "sbx": "SBX", "sb3": "SB3", "rltools": "RLtools"}
NAMES |= {"twin": "the compiled twin", "python": "jaxrl from Python"}
NAMES |= {f"{peer}+flags": f"{NAMES[peer]} with our flags" for peer in ("rejax", "sbx")}
PLAIN, AUTOTUNED = "plain", "autotuned"
NAMES[PLAIN] = "jaxrl without kernels"
LABEL = {"textcoords": "offset points", "va": "center", "size": 9, "bbox": {"color": "white", "pad": 0}}
Rows = list[list[str]]


def table(first: str, heading: Sequence[str], rows_of: Callable[[Workload, Record], Rows]) -> Callable[[Results], str]:
    """Each row starts with the workload's label and the version of jax."""

    def text(results: Results) -> str:
        records = [(workload, record) for workload, own in results.items() for record in own]
        rows = [[x.label, x.repeat, *row] for workload, x in records for row in rows_of(workload, x)]
        return pages.table([first, "jax", *heading], rows)

    return text


def each(record: Record, side: str, figure: str = "rate") -> list[Any]:
    return [run[figure] for run in record.figures[side]["runs"]]


def median(record: Record, side: str, figure: str = "rate") -> float:
    return statistics.median(each(record, side, figure))


def rivals(record: Record) -> list[str]:
    return [side for side in record.figures if side not in ("jaxrl", PLAIN, AUTOTUNED)]


def ratios(record: Record, rival: str, side: str = "jaxrl") -> list[float]:
    """jaxrl's rate over the rival's, in each round."""
    return [ours / theirs for ours, theirs in zip(each(record, side), each(record, rival), strict=True)]


def against(workload: Workload, record: Record) -> Rows:
    """A row for each rival."""
    ours, others = f"{median(record, 'jaxrl'):,.0f}", rivals(record)
    rows = [[ours, NAMES.get(x, x), f"{median(record, x):,.0f}", spread(ratios(record, x), 2, "x")] for x in others]
    return rows or [[ours, "", "", ""]]


def speed(workload: Workload, record: Record) -> Rows:
    def scored(side: str) -> str:
        return "" if None in each(record, side, "mean_return") else f"{median(record, side, 'mean_return'):,.0f}"

    def share(side: str) -> str:
        """The limit is float32's."""
        if side not in record.figures or workload.keywords.get("precision") == "bfloat16":
            return ""
        pairs = zip(each(record, "jaxrl", "limit_seconds"), each(record, side, "seconds"), strict=True)
        return f"{statistics.median(limit / seconds for limit, seconds in pairs):.0%}"

    def row(peer: str | None, ours: str, name: str, rate: str, ratio: str) -> list[str]:
        plain = spread(ratios(record, peer, PLAIN), 2, "x") if peer and PLAIN in record.figures else ""
        theirs = [name, rate, scored(peer) if peer else ""]
        return [ours, scored("jaxrl"), *theirs, ratio, share("jaxrl"), plain, share(PLAIN)]

    return [row(peer, *cells) for peer, cells in zip(rivals(record) or [None], against(workload, record), strict=True)]


def gpu(workload: Workload, record: Record) -> Rows:
    def row(peer: str) -> list[str]:
        figures = [f"{median(record, side, x):,.0f}" for side in ("jaxrl", peer) for x in ("rate", "mean_return")]
        both = [spread(ratios(record, peer, side), 2, "x") for side in ("jaxrl", AUTOTUNED)]
        return [*figures[:2], NAMES[peer], *figures[2:], *both]

    return list(map(row, rivals(record)))


def first_step(workload: Workload, record: Record) -> Rows:
    return [[NAMES[x], *(spread(each(record, x, state), 1) for state in ("cold", "cached"))] for x in record.figures]


def solved(workload: Workload, record: Record) -> Rows:
    rows = []
    for name, side in record.figures.items():
        seconds = [run["seconds"] if run["steps"] else float("inf") for run in side["runs"]]
        steps = "; ".join(f"{run['steps']:,}" if run["steps"] else "unsolved" for run in side["runs"])
        rows.append([NAMES[name], spread(seconds, 0).replace("inf", "unsolved"), steps])
    return rows


def growth(workload: Workload, record: Record) -> Rows:
    def row(side: str, settings: dict[str, Any]) -> list[str]:
        time = spread([1e6 / rate for rate in each(record, side)], 0)
        memory = [f"{median(record, side, figure):,.0f}" for figure in ("buffer_mb", "beyond_buffer_mb")]
        return [f"{settings['keywords']['capacity']:,}", f"{settings['steps']:,}", time, *memory]

    return [row(side, settings) for side, settings in record.settings.items()]


def convolutions(workload: Workload, record: Record) -> Rows:
    ms = {side: 1e3 * workload.rollout_steps / median(record, side) for side in record.figures}
    times = [f"{ms[side]:.2f} ms" if side in ms else "" for side in ("plain", "arranged", "jaxrl")]
    ratio = ms.pop("jaxrl") / min(ms.values(), default=float("nan"))
    return [[str(workload.keywords["batch_size"]), *times, f"{ratio:.2f}"]]


def chart(results: Results) -> Any:
    """A bar for each ratio's median, with whiskers from its least to its greatest."""
    from matplotlib.figure import Figure

    bars: dict[str, dict[Any, list[float]]] = {}
    for record in (record for own in results.values() for record in own):
        for peer in rivals(record):
            name = f"{record.label.strip('`')}, against {NAMES[peer]}"
            bars.setdefault(name, {})[record.repeat] = ratios(record, peer)
    every = sorted({jax for versions in bars.values() for jax in versions})
    figure = Figure((8, 1.2 + 0.42 * len(bars)), layout="constrained")
    ax, legend = figure.subplots(), {}
    for row, versions in enumerate(bars.values()):
        for place, (jax, own) in enumerate(versions.items()):
            height, middle, color = 0.8 / len(every), statistics.median(own), f"C{every.index(jax)}"
            y, whiskers = row + (place - (len(versions) - 1) / 2) * height, [[middle - min(own)], [max(own) - middle]]
            legend[f"jax {jax}"] = ax.barh(y, middle, height, xerr=whiskers, color=color, error_kw={"linewidth": 1})
            ax.annotate(f"{middle:.2f}x", (max(own), y), (4, 0), **LABEL)
    ax.axvline(1, color="gray", linestyle=":")
    ax.set_yticks(range(len(bars)), list(bars))
    ax.set_xlabel("jaxrl's steps per second over the peer's")
    ax.margins(x=0.1, y=0.02)
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(legend.values(), legend, frameon=False, loc="upper right")
    return figure


_RIVAL = ["against", "its steps/s", "ratio"]
SPEED = table(
    "case",
    [
        "jaxrl steps/s",
        "return",
        "peer",
        "its steps/s",
        "its return",
        "ratio",
        "share of limit",
        "ratio without kernels",
        "share without",
    ],
    speed,
)
GPU = table(
    "case", ["jaxrl steps/s", "return", "peer", "its steps/s", "its return", "ratio", "ratio if autotuned"], gpu
)
FIRST_STEP = table("case", ["library", "cold, s", "cached, s"], first_step)
SOLVED = table("case", ["library", "seconds", "steps, by seed"], solved)
OVERLAP = table("task", ["steps/s with a worker and overlap", *_RIVAL], against)
EPISODE_LENGTH = table("steps in an episode", ["`ppo_kl`, steps/s", *_RIVAL], against)
GROWTH = table("agent", ["capacity", "steps", "µs per step", "buffer, MB", "peak memory beyond it, MB"], growth)
CONVOLUTIONS = table(
    "frames", ["batch", "plain gradient", "our gradient", "update in `rl.train`", "ratio"], convolutions
)
