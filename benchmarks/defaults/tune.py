"""Sweeps candidate defaults over the tuning tasks."""

import sys
import time
from typing import Any

import jaxrl as rl
from benchmarks import rows

CLASSIC = ["jaxrl/CartPole-v1", "jaxrl/Acrobot-v1", "jaxrl/Pendulum-v1", "jaxrl/MountainCarContinuous-v0"]
TASKS = [*CLASSIC, "InvertedPendulum-v5", "Reacher-v5", "Hopper-v5", "HalfCheetah-v5"]
STEPS = {"ppo": 100_000, "sac": 15_000}
SEEDS = {"ppo": (100, 101), "sac": (100,)}
EPISODES = 20

# A candidate is the base with some settings changed. The base spells out all that any candidate changes, so that
# the sweep does not move when the defaults do.
BASE: dict[str, dict[str, Any]] = {
    "ppo": {"learning_rate": 3e-4, "horizon": 256, "epochs": 10, "minibatches": 8, "lam": 0.95, "std": 0.6},
    "sac": {
        "hidden": (128, 128),
        "batch_size": 128,
        "learning_rate": 1e-3,
        "alpha": 1.0,
        "tau": 0.005,
        "n_step": 1,
        "updates": 1,
        "layer_norm": False,
    },
}
CANDIDATES: dict[str, list[dict[str, Any]]] = {
    "ppo": [
        {},
        {"learning_rate": 1e-3},
        {"minibatches": 32},
        {"learning_rate": 6e-4, "horizon": 128, "lam": 0.9},
        {"learning_rate": 5e-4, "minibatches": 16, "lam": 0.9, "std": 1.0},
        {"learning_rate": 6e-4, "horizon": 128, "minibatches": 16, "std": 1.0},
    ],
    "sac": [
        {},
        {"alpha": 0.1, "tau": 0.02},
        {"alpha": 0.1, "tau": 0.02, "layer_norm": True},
        {"alpha": 0.1, "n_step": 3},
        {"alpha": 0.1, "tau": 0.02, "layer_norm": True, "hidden": (256, 256)},
        {"alpha": 0.1, "tau": 0.02, "layer_norm": True, "n_step": 3, "updates": 2},
    ],
}


def label(candidate: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in candidate.items()) or "base"


def tune(agent: str) -> None:
    for candidate in CANDIDATES[agent]:
        for task in TASKS:
            key = {"agent": agent, "candidate": label(candidate), "task": task, "steps": STEPS[agent]}
            done = {row["seed"] for row in rows.read("tuning", **key)}
            if seeds := [seed for seed in SEEDS[agent] if seed not in done]:
                began = time.monotonic()
                returns = _sweep(agent, BASE[agent] | candidate, task, seeds)
                print(key, returns, f"after {time.monotonic() - began:.0f} s", file=sys.stderr)
                for seed, mean_return in zip(seeds, returns, strict=True):
                    rows.add("tuning", key | {"seed": seed, "mean_return": round(mean_return, 2)})


def _sweep(agent: str, settings: dict[str, Any], task: str, seeds: list[int]) -> list[float]:
    env = rl.make(task)
    settings = {key: x for key, x in settings.items() if key != "std" or env.spaces.action_size}
    options = {"steps": STEPS[agent], "seeds": seeds, "eval_episodes": EPISODES, "progress": False}
    return rl.sweep(lambda: rl.agents.RECIPES[agent](env, **settings), env, **options).scores.tolist()
