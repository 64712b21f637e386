"""`categorical_sac` for an hour, with the defaults that it has in the five-minute race."""

import statistics

from benchmarks.records import Record
from benchmarks.returns.arm import NOTHING, Arm
from benchmarks.returns.tables import Cell, each, mean_and_each, seeds
from benchmarks.study import Study, by_case

WINDOWS = (0, 5), (5, 15), (15, 30), (30, 45), (45, 60)
HOUR = Arm("`categorical_sac`", "categorical_sac", "", seconds=3600, every=40_000, looks=5, seeds=[4])


def between(start: int, end: int) -> Cell:
    """The mean of the evaluations in those minutes."""

    def mean(curve: dict[str, list[float]]) -> float:
        points = zip(curve["seconds"], curve["return"], strict=True)
        return statistics.mean(x for seconds, x in points if start < seconds / 60 <= end)

    return lambda arm, runs: seeds(list(map(mean, each(runs, "evaluations"))), ".0f") if arm.looks else ""


def millions(arm: Arm, runs: list[Record]) -> str:
    return "; ".join(f"{steps / 1e6:.1f}" for steps in each(runs, "steps") if steps)


ARMS = [arm.replace(task="HalfCheetah-v5", scores=["same_starts"], episodes=20) for arm in (NOTHING, HOUR)]
COLUMNS: dict[str, Cell] = {"task": lambda arm, runs: arm.task, "agent": lambda arm, runs: arm.label}
COLUMNS |= {f"minutes {start} to {end}": between(start, end) for start, end in WINDOWS}
COLUMNS |= {"at the end": mean_and_each("return"), "million steps": millions}
STUDIES = {"hour": Study(ARMS, by_case(COLUMNS))}
