"""The process that one library runs in. Its arguments are a mode, a case, a number and the library's name.

It answers in JSON lines.

speed CASE SCALE   compiles once, then times one run for each seed on stdin
first CASE 0       times everything from the end of the imports to the end of the first update
solve CASE SEED    trains until the task is solved
"""

import dataclasses
import importlib.metadata
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks.race.workloads import GOALS, WORKLOADS, Workload


class Runner:
    """One library's side of one case."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload

    def warm_up(self) -> None:
        """Compiles everything that `train` needs."""
        self.train(0)

    def train(self, seed: int) -> None:
        """Trains from scratch, and returns only when the work is done. This is what is timed."""
        raise NotImplementedError

    def solve(self, seed: int, goal: float, every: int, most: int) -> int | None:
        """The steps after which the greedy policy first scores `goal`, checked at intervals of `every`."""
        raise NotImplementedError

    def mean_return(self) -> float | None:
        """The greedy policy's score after the last `train`."""
        return None

    def idle_steps(self) -> int:
        """How many steps of the last `train` only reset an environment."""
        return 0

    def describe(self) -> dict[str, str]:
        """What to record beside the versions."""
        return {}

    def limit_seconds(self) -> float | None:
        """How long the matmuls of a `train` would take at the best rate that the device reaches just now."""
        return None


def serve(make_runner: Callable[[Workload], Runner], *packages: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints must not pass for a reply.

    def reply(**fields: Any) -> None:
        print(json.dumps(fields), file=replies, flush=True)

    mode, workload, number = sys.argv[1], WORKLOADS[sys.argv[2]], float(sys.argv[3])
    if mode == "first":
        start = time.perf_counter()
        make_runner(workload.scaled(0)).warm_up()
        return reply(seconds=time.perf_counter() - start)
    if mode == "solve":
        goal, every, most = GOALS[workload.algorithm]
        return reply(
            steps=make_runner(dataclasses.replace(workload, capacity=most)).solve(int(number), goal, every, most)
        )

    events: list[str] = []
    if jax := sys.modules.get("jax"):
        jax.monitoring.register_event_duration_secs_listener(lambda event, seconds, **_: events.append(event))
    runner = make_runner(workload.scaled(number))
    runner.warm_up()
    versions = {name: importlib.metadata.version(name) for name in (*packages, "numpy", "gymnasium")}
    reply(system=versions | runner.describe())

    for seed in sys.stdin:
        events.clear()
        start = time.perf_counter()
        runner.train(int(seed))
        seconds = time.perf_counter() - start
        compiled = events.count("/jax/core/compile/backend_compile_duration")
        timed = {"seconds": seconds, "compiled": compiled, "idle_steps": runner.idle_steps()}
        reply(**timed, limit_seconds=runner.limit_seconds(), mean_return=runner.mean_return())
