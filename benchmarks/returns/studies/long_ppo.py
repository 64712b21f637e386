"""`ppo` over millions of steps, with its defaults and with the settings that the manual gives for long runs."""

import math
from typing import Any

import jaxrl as rl
from benchmarks.records import Record
from benchmarks.returns.arm import NOTHING, Arm
from benchmarks.returns.tables import Cell, each
from benchmarks.study import Study, by_case

STEPS = {"HalfCheetah-v5": 3_000_000, "Walker2d-v5": 2_000_000}
"""The settings were chosen on the first task, and never tried on the second."""
EVERY = 100_000


def last_updates(arm: Arm, env: Any, run: rl.Run, seed: int) -> dict[str, float]:
    """How far they moved the policy, and the geometric mean of its standard deviations."""
    last = run.metrics[-1]
    entropy = last["ppo_clip/entropy"] / env.spaces.action_size
    return {"kl": last["ppo_clip/kl"], "policy std": math.exp(entropy) / math.sqrt(2 * math.pi * math.e)}


def trained(label: str, task: str, keywords: dict[str, Any]) -> Arm:
    scores = ("greedy", f"{__name__}:last_updates")
    return Arm(label, "ppo", task, STEPS[task], keywords, every=EVERY, scores=scores, episodes=20, seeds=[6])


def figure(name: str, form: str) -> Cell:
    return lambda arm, runs: "; ".join(format(x, form) for x in each(runs, name))


def training_at(step: int) -> Cell:
    def nearest(curve: dict[str, list[float]]) -> float:
        return min(zip(curve["steps"], curve["return"], strict=True), key=lambda point: abs(point[0] - step))[1]

    def cell(arm: Arm, runs: list[Record]) -> str:
        return "; ".join(f"{nearest(curve):,.0f}" for curve in each(runs, "curve") if step <= arm.steps)

    return cell


ARMS = [
    arm
    for task in STEPS
    for arm in (
        NOTHING.replace(task=task),
        trained("defaults", task, {}),
        trained("for long runs", task, rl.agents.preset("ppo", "HalfCheetah-v5")),
    )
]
COLUMNS: dict[str, Cell] = {"task": lambda arm, runs: arm.task, "settings": lambda arm, runs: arm.label}
COLUMNS |= {f"at {step / 1e6:g}M": training_at(step) for step in (200_000, 500_000, 10**6, 2 * 10**6, 3 * 10**6)}
COLUMNS |= {"greedy": figure("return", "z,.0f"), "KL": figure("kl", ".3f"), "std": figure("policy std", ".2f")}
STUDIES = {"long-ppo": Study(ARMS, by_case(COLUMNS))}
