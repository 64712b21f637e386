"""Candidate defaults on eight tasks, and the chosen ones against the peers' on others."""

from typing import Any

import numpy as np

import jaxrl as rl
from benchmarks import pages
from benchmarks.records import Record
from benchmarks.returns.arm import Arm
from benchmarks.returns.tables import each, grid, iqm, labels_of, matrix, tasks_of
from benchmarks.study import Results, Study

DISCRETE = ["jaxrl/CartPole-v1", "jaxrl/Acrobot-v1"]
TUNED_ON = [*DISCRETE, "jaxrl/Pendulum-v1", "jaxrl/MountainCarContinuous-v0"]
TUNED_ON += ["InvertedPendulum-v5", "Reacher-v5", "Hopper-v5", "HalfCheetah-v5"]
HELD_OUT = ["InvertedDoublePendulum-v5", "Pusher-v5", "Walker2d-v5"]
FRESH = ["Ant-v5", "Humanoid-v5", "BipedalWalker-v3"]
"""First run after the defaults of `sac` were final. Its other tasks had already judged an earlier choice."""

# A base spells out all that any candidate changes, so that the candidates do not move when those defaults do.
PPO_BASE = {"learning_rate": 3e-4, "horizon": 256, "epochs": 10, "minibatches": 8, "lam": 0.95, "std": 0.6}
SAC_BASE = {"hidden": (128, 128), "batch_size": 128, "learning_rate": 1e-3, "alpha": 1.0, "tau": 0.005}
SAC_BASE |= {"n_step": 1, "updates": 1, "layer_norm": False}
PPO_CANDIDATES = [
    {},
    {"learning_rate": 1e-3},
    {"minibatches": 32},
    {"learning_rate": 6e-4, "horizon": 128, "lam": 0.9},
    {"learning_rate": 5e-4, "minibatches": 16, "lam": 0.9, "std": 1.0},
    {"learning_rate": 6e-4, "horizon": 128, "minibatches": 16, "std": 1.0},
]
SAC_CANDIDATES = [
    {},
    {"alpha": 0.1, "tau": 0.02},
    {"alpha": 0.1, "tau": 0.02, "layer_norm": True},
    {"alpha": 0.1, "n_step": 3},
    {"alpha": 0.1, "tau": 0.02, "layer_norm": True, "hidden": (256, 256)},
    {"alpha": 0.1, "tau": 0.02, "layer_norm": True, "n_step": 3, "updates": 2},
]


def floors(tasks: list[str]) -> list[Arm]:
    return [Arm("random", "", task, episodes=20, seeds=[0]) for task in tasks]


def tuning(agent: str, steps: int, seeds: list[int], base: dict[str, Any], candidates: list[dict[str, Any]]) -> Study:
    arms = floors(TUNED_ON)
    for candidate in candidates:
        label = ", ".join(f"{name}={x}" for name, x in candidate.items()) or "base"
        for task in TUNED_ON:
            keywords = {name: x for name, x in (base | candidate).items() if name != "std" or task not in DISCRETE}
            arms.append(Arm(f"`{label}`", agent, task, steps, keywords, episodes=20, seeds=seeds))
    return Study(arms, table)


def held_out(agent: str, steps: int, tasks: list[str], peer: str) -> Study:
    """`steps` must be whole rollouts for both libraries."""
    shared = {"scores": ["same_starts"], "episodes": 20, "seeds": [0, 1]}
    arms = [Arm(name, agent, x, steps, library=name.lower(), **shared) for name in ("jaxrl", peer) for x in tasks]
    return Study(floors(tasks) + arms, table)


def table(results: Results) -> str:
    """A row for each task. The summaries scale it to 0 for random actions and to 1 for its best run."""
    heading, rows = grid(results, "task", _each)
    heading, *rows = zip(heading, *rows, strict=True)
    if "random" not in heading or any(len(runs) != len(arm.seeds) for arm, runs in results.items()):
        return pages.table(heading, rows)
    floor, *returns = (matrix(results, label) for label in labels_of(results))
    scores = (np.array(returns) - floor[0]) / (np.max(returns, (0, 1)) - floor[0])
    rows += _summaries("", scores)
    if fresh := [i for i, task in enumerate(tasks_of(results)) if task in FRESH]:
        rows += _summaries(f" of the last {len(fresh)}", scores[..., fresh])
    if len(scores) != 2:
        return pages.table(heading, rows)
    better = rl.analysis.bootstrap_interval(*scores, statistic=rl.analysis.probability_of_improvement)
    sentence = "A {} run beats one of {}'s on the same task with probability {:.2f} ({:.2f} to {:.2f})."
    return f"{pages.table(heading, rows)}\n\n{sentence.format(*heading[2:], *better)}"


def _summaries(of: str, scores: np.ndarray) -> list[list[str]]:
    return [[f"**IQM{of}**", "", *map(iqm, scores)], [f"mean{of}", "", *(f"{x.mean():.2f}" for x in scores)]]


def _each(arm: Arm, runs: list[Record]) -> str:
    return "; ".join(f"{x:,.0f}" if abs(x) >= 50 else f"{round(x, 1) + 0:.1f}" for x in each(runs))


STUDIES = {
    "tuning-ppo": tuning("ppo", 100_000, [100, 101], PPO_BASE, PPO_CANDIDATES),
    "tuning-sac": tuning("sac", 15_000, [100], SAC_BASE, SAC_CANDIDATES),
    "held-out-ppo": held_out("ppo", 102_400, [*HELD_OUT, "LunarLander-v3"], "SB3"),
    "held-out-sac": held_out("sac", 15_000, [*HELD_OUT, "LunarLanderContinuous-v3", *FRESH], "SBX"),
}
