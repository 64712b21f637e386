"""The runs on MuJoCo, as `jaxrl train` trains them."""

import statistics
from typing import Any

from benchmarks import pages
from benchmarks.records import Record
from benchmarks.returns.arm import Arm
from benchmarks.returns.tables import WHAT, curves, each, grid, mean, shown
from benchmarks.study import Study, by_case

BESIDE = ("pass mark", "aim", "CleanRL", "Zoo")


def arm(agent: str, task: str, steps: int, **keywords: Any) -> Arm:
    return Arm(f"`{agent}`", agent, task, steps, keywords, preset=True, every=steps // 20, looks=5)


def published(agent: str, task: str, seeds: int, *beside: Any) -> Arm:
    return arm(agent, task, 10**6).replace(seeds=range(seeds), shown=dict(zip(BESIDE, beside, strict=True)))


def number(x: float) -> str:
    return f"{x:,.0f}" if abs(x) >= 20 else f"{x:.1f}"


def every_seed(arm: Arm, runs: list[Record]) -> str:
    return "; ".join(f"{number(run.figures['return'])} ± {number(run.figures['std'])}" for run in runs)


def judged(arm: Arm, runs: list[Record]) -> str:
    return f"**{number(mean(runs))}**" + " (missed)" * (mean(runs) < arm.shown.get("pass mark", mean(runs)))


PUBLISHED = [
    published("ppo", "Hopper-v5", 8, 2100, 3000, "2,383 ± 272", "2,410"),
    published("ppo", "HalfCheetah-v5", 6, 3000, 5800, "1,443 ± 46", "5,819"),
    published("trpo", "Hopper-v5", 3, 2100, 3000, "", "3,618"),
    published("sac", "HalfCheetah-v5", 1, 8200, 11_000, "9,635 ± 1,424", "9,535"),
]
BASELINES = [
    Arm(label, "", task, keywords=keywords, episodes=20, seeds=[0])
    for label, keywords in {"zero actions": {"zero": True}, "uniform actions": {}}.items()
    for task in ("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5", "Humanoid-v5", "Reacher-v5", "Pendulum-v1")
]
COLUMNS = WHAT | {"each seed": every_seed, "mean": judged}
COLUMNS["median minutes"] = lambda arm, runs: f"{statistics.median(each(runs, 'seconds')) / 60:.1f}"
STUDIES = {
    "baselines": Study(BASELINES, lambda x: pages.table(*grid(x, "", lambda arm, runs: number(mean(runs))))),
    "published": Study(PUBLISHED, by_case(COLUMNS | {x: shown(x) for x in BESIDE}), {"mujoco-published.png": curves}),
}
