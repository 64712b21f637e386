"""The process that one side runs in: `python -m benchmarks.race.worker WORKLOAD`, where the workload is JSON.

It reads a seed on each line, and answers each with a line of JSON. What it times depends on the workload's `clock`:

speed        whole runs, after it has compiled and answered with its versions
first-step   everything from the end of the imports to the end of the first update
solved       nothing, since its parent times it from its start until the task is solved
"""

import importlib.metadata
import json
import os
import pkgutil
import sys
import time
from collections.abc import Iterator
from typing import Any

from benchmarks.race.workload import Workload


class Runner:
    """One side of a workload. `packages` are those whose versions are recorded."""

    packages: tuple[str, ...] = ("jax", "jaxlib")

    def __init__(self, workload: Workload) -> None:
        self.workload = workload

    def warm_up(self) -> None:
        """Compiles everything that `train` needs."""
        self.train(0)

    def train(self, seed: int) -> float | None:
        """Trains from scratch, and returns only when the work is done.

        The whole call is timed, unless it times a part itself and returns that part's steps per second.
        """
        raise NotImplementedError

    def solve(self, seed: int, goal: float, every: int, most: int) -> int | None:
        """The steps after which the greedy policy first scores `goal`, checked at intervals of `every`."""
        raise NotImplementedError

    def mean_return(self) -> float | None:
        """The greedy policy's score after the last `train`."""
        return None

    def figures(self) -> dict[str, float]:
        """What else is recorded of the last `train`. Its `idle_steps` only reset an environment, and do not count."""
        return {}


def replies(workload: Workload) -> Iterator[dict[str, Any]]:
    new_runner = pkgutil.resolve_name(f"benchmarks.race.{workload.runner}")
    if workload.clock == "first-step":
        start = time.perf_counter()
        new_runner(workload).warm_up()
        yield {"seconds": time.perf_counter() - start}
    elif workload.clock == "solved":
        yield {"steps": new_runner(workload).solve(int(input()), *workload.goal, workload.steps)}
    else:
        yield from timed(new_runner(workload))


def timed(runner: Runner) -> Iterator[dict[str, Any]]:
    events: list[str] = []
    if jax := sys.modules.get("jax"):
        jax.monitoring.register_event_duration_secs_listener(lambda event, seconds, **_: events.append(event))
    runner.warm_up()
    yield {name: importlib.metadata.version(name) for name in (*runner.packages, "numpy", "gymnasium")}
    for seed in sys.stdin:
        events.clear()
        start = time.perf_counter()
        rate = runner.train(int(seed))
        seconds = time.perf_counter() - start
        if not rate and "/jax/core/compile/backend_compile_duration" in events:
            sys.exit("It compiled on the clock, so its time would be too long.")
        figures = runner.figures() | {"seconds": seconds, "mean_return": runner.mean_return()}
        yield figures | {"rate": rate or (runner.workload.counted_steps - figures.get("idle_steps", 0)) / seconds}


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints must not pass for a reply.
    for reply in replies(Workload(**json.loads(sys.argv[1]))):
        print(json.dumps(reply, default=float), file=answers, flush=True)
