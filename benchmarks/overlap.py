"""Times default `sac` in slow environments: in this process, in a worker, and in a worker with `overlap`.

    python -m benchmarks.overlap

The three take turns, in an order that is reversed every round. It rewrites the table in docs/speed.md.
"""

import functools
import json
import statistics
import time
from pathlib import Path

import gymnasium

import jaxrl as rl
from benchmarks import pages
from jaxrl.bench.device import describe_system

RESULTS = Path(__file__).parent / "results" / "overlap.json"
ROUNDS, STEPS, EVERY = 5, 600, 100
WAYS = {"no worker": (0, False), "a worker": (1, False), "a worker and overlap": (1, True)}


class Busy(gymnasium.Wrapper):
    """Computes for 2 ms in each step, so that it competes for a core as a simulator does."""

    def step(self, action: object) -> tuple:
        end = time.perf_counter() + 0.002
        while time.perf_counter() < end:
            pass
        return self.env.step(action)


TASKS = {
    "HalfCheetah-v5": functools.partial(rl.make, "HalfCheetah-v5"),
    "Pendulum-v1, slowed to 2 ms": functools.partial(rl.make, "Pendulum-v1", wrappers=[Busy]),
}


def measure(task: str) -> dict[str, list[float]]:
    """Steps per second, from the reports after the first, which holds the warm-up and the worker's start."""
    envs = {way: TASKS[task](workers=workers) for way, (workers, _) in WAYS.items()}
    agent = rl.agents.sac(envs["no worker"], warmup=EVERY // 2)
    rates: dict[str, list[float]] = {way: [] for way in WAYS}
    for seed in range(ROUNDS):
        for way in list(WAYS)[:: -1 if seed % 2 else 1]:
            options = {"seed": seed, "log_every": EVERY, "overlap": WAYS[way][1], "progress": False}
            rows = rl.train(agent, envs[way], steps=STEPS, **options).metrics[1:]
            rates[way].append(statistics.harmonic_mean([row["steps_per_second"] for row in rows]))
    return rates


def cells(rates: dict[str, list[float]]) -> list[str]:
    def gain(over: str) -> str:
        ratios = [new / old for new, old in zip(rates["a worker and overlap"], rates[over], strict=True)]
        return pages.spread(ratios, 2, "x")

    return [*(f"{statistics.median(x):,.0f}" for x in rates.values()), gain("a worker"), gain("no worker")]


def tables() -> dict[str, str]:
    results = json.loads(RESULTS.read_text())["steps_per_second"]
    headings = ["task", *WAYS, "overlap over a worker", "overlap over no worker"]
    return {"overlap": pages.table(headings, [[task, *cells(rates)] for task, rates in results.items()])}


def main() -> None:
    results = {task: measure(task) for task in TASKS}
    RESULTS.write_text(json.dumps({"system": describe_system(), "steps_per_second": results}, indent=1) + "\n")
    print(*tables().values())
    pages.rewrite(pages.DOCS / "speed.md", tables())


if __name__ == "__main__":
    main()
