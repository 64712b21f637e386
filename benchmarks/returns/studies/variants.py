"""The variants of `sac` beside it, with networks that one core can train."""

import statistics
from typing import Any

from benchmarks import pages
from benchmarks.records import Record
from benchmarks.returns.arm import NOTHING, Arm
from benchmarks.returns.tables import WHAT, each, mean_and_each, seeds
from benchmarks.study import Results, Study, by_case

HOPPER, HUMANOID = "Hopper-v5", "Humanoid-v5"
PLAIN = {"updates": 1, "tau": 0.005, "layer_norm": False, "alpha": 1.0}
"""With these, `sac` has its paper's update rule."""
NARROW = {"hidden": (128, 128), "batch_size": 128, "warmup": 5000}
SMALL = {"hidden": (64, 64), "batch_size": 64, "learning_rate": 1e-3}
MANY = {"updates": 20, "policy_delay": 20}


def hopper(label: str, agent: str, **keywords: Any) -> Arm:
    return Arm(label, agent, HOPPER, 100_000, NARROW | keywords, every=5000, looks=5)


def humanoid(label: str, agent: str, **keywords: Any) -> Arm:
    scores = ["greedy", "benchmarks.returns.bias:q_bias"]
    return Arm(label, agent, HUMANOID, 5000, SMALL | keywords, scores=scores, episodes=20)


def second_half(arm: Arm, runs: list[Record]) -> str:
    """The mean of the greedy scores in the second half of each run, which is steadier than the last one."""
    halves = (x["return"][len(x["return"]) // 2 :] for x in each(runs, "evaluations"))
    return seeds([statistics.mean(x) for x in halves])


def halves(results: Results) -> str:
    """The last row is the mean over the seeds in SimbaV2's result files."""
    ours = by_case(WHAT | {"second half": second_half, "at the end": mean_and_each("return")})(results)
    return ours + "\n" + pages.row(["CrossQ, published", "Hopper-v4", "100,000", "2,524", ""])


CROSSQ = [
    NOTHING.replace(task=HOPPER, steps=0),
    hopper("`sac`", "sac", **PLAIN, learning_rate=3e-4),
    hopper("`sac` at a rate of 0.001", "sac", **PLAIN),
    hopper("`crossq`, BatchNorm in the critic only", "crossq", policy_batch_norm=False, renorm_after=None),
    hopper("`crossq`", "crossq"),
    hopper("`crossq`, 256 wide", "crossq", hidden=(256, 256), precision="bfloat16"),
]
PAPER = {"batch_size": 256, "warmup": 5000, "normalize": False}
WIDE = [
    NOTHING.replace(task=HOPPER, steps=0),
    hopper("`sac`", "sac", **PLAIN | PAPER, hidden=(256, 256), learning_rate=3e-4),
    hopper("`crossq`", "crossq", **PAPER, hidden=(2048, 2048), policy_hidden=(256, 256)),
]
"""Each agent has its paper's settings. Train these on a GPU."""
ENSEMBLES = [
    NOTHING.replace(task=HUMANOID, steps=0),
    humanoid("`sac`, 1 update", "sac", **PLAIN),
    humanoid("`sac`", "sac", **PLAIN | MANY),
    humanoid("`redq`, 5 critics", "redq", critics=5),
    humanoid("`droq`", "droq"),
    humanoid("`tqc`, 2 critics", "tqc", critics=2, **MANY),
    humanoid("`tqc`, 2 critics, dropping 8", "tqc", critics=2, drop=8, **MANY),
]
ERRORS = {"mean error of Q": mean_and_each("bias"), "its standard deviation": mean_and_each("spread")}
STUDIES = {
    "crossq": Study(CROSSQ, halves),
    "crossq-paper": Study(WIDE, halves),
    "many-updates": Study(ENSEMBLES, by_case(WHAT | {"return": mean_and_each("return")} | ERRORS)),
}
