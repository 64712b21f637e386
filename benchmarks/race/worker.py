"""The process that one library runs in. It compiles once, then times one run for each seed that it is sent."""

import importlib.metadata
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any, Protocol

import jax

from benchmarks.race.workloads import WORKLOADS, Workload


class Runner(Protocol):
    def warm_up(self) -> None:
        """Compiles everything that `train` needs."""

    def train(self, seed: int) -> None:
        """Trains from scratch, and returns only when the work is done. This is what is timed."""

    def mean_return(self) -> float:
        """The greedy policy's score after the last `train`."""


def serve(make_runner: Callable[[Workload], Runner], *packages: str) -> None:
    """Takes a case and a scale as arguments and seeds on stdin, and answers with one line of JSON each."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Whatever a library prints must not pass for a reply.

    def reply(**fields: Any) -> None:
        print(json.dumps(fields), file=replies, flush=True)

    events: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, seconds, **_: events.append(event))

    runner = make_runner(WORKLOADS[sys.argv[1]].scaled(float(sys.argv[2])))
    runner.warm_up()
    versions = {name: importlib.metadata.version(name) for name in (*packages, "jax", "jaxlib", "numpy", "gymnasium")}
    reply(versions=versions, device=jax.devices()[0].device_kind)

    for seed in sys.stdin:
        events.clear()
        start = time.perf_counter()
        runner.train(int(seed))
        seconds = time.perf_counter() - start
        compilations = events.count("/jax/core/compile/backend_compile_duration")
        reply(seconds=seconds, compilations=compilations, mean_return=float(runner.mean_return()))
