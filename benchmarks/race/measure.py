"""The three measurements. In each, only one library works at a time, and the order is reversed every round."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.race import peers
from benchmarks.race.workloads import OURS, WORKLOADS
from jaxrl.bench.device import cores
from jaxrl.cpu.platform import CPU_OPTIONS

Record = dict[str, Any]


def speed(case: str, libraries: list[str], rounds: int, scale: float) -> Record:
    """Whole runs, after each library has compiled off the clock."""
    workload = WORKLOADS[case].scaled(scale)
    settings = {"JAX_NUM_CPU_DEVICES": str(cores())} if workload.seeds > 1 else {}
    sides, asks = {}, {}
    with contextlib.ExitStack() as stack:
        for library in libraries:
            asks[library] = stack.enter_context(_started(library, ["speed", case, str(scale)], settings))
            sides[library] = asks[library]() | {"runs": []}
        for seed, library in _turns(libraries, rounds):
            sides[library]["runs"].append(run := asks[library](seed))
            rate = (workload.learning_steps - run["idle_steps"]) / run["seconds"]
            _say(f"{case}, round {seed + 1}, {library}: {rate:,.0f} steps/s")
            if run["compiled"]:
                sys.exit(f"{library} compiled on the clock in {case}, so its time would be too long.")
    return {
        "steps": workload.learning_steps,
        "settings": workload.settings,
        "precision": workload.precision,
        "libraries": sides,
    }


def first_step(case: str, libraries: list[str], rounds: int) -> Record:
    """In new processes: with an empty compilation cache, and again with what that one left in it."""
    sides: Record = {library: {"runs": []} for library in libraries}
    for _, library in _turns(libraries, rounds):
        with tempfile.TemporaryDirectory() as cache:
            settings = {"JAX_COMPILATION_CACHE_DIR": cache, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
            run = {}
            for state in ("cold", "cached"):
                with _started(library, ["first", case, "0"], settings) as ask:
                    run[state] = ask()["seconds"]
        sides[library]["runs"].append(run)
        _say(f"{case}, {library}: first update after {run['cold']:.1f} s cold and {run['cached']:.1f} s cached")
    return {"libraries": sides}


def solved(case: str, libraries: list[str], rounds: int) -> Record:
    """From the start of a new process, so with imports, compilation and evaluations."""
    sides: Record = {library: {"runs": []} for library in libraries}
    for seed, library in _turns(libraries, rounds):
        start = time.perf_counter()
        with _started(library, ["solve", case, str(seed)], {}) as ask:
            sides[library]["runs"].append(run := ask() | {"seconds": time.perf_counter() - start})
        _say(f"{case}, seed {seed}, {library}: {'solved' if run['steps'] else 'gave up'} after {run['seconds']:.0f} s")
    return {"libraries": sides}


def _turns(libraries: list[str], rounds: int) -> list[tuple[int, str]]:
    return [(seed, library) for seed in range(rounds) for library in libraries[:: -1 if seed % 2 else 1]]


@contextlib.contextmanager
def _started(library: str, arguments: list[str], settings: dict[str, str]) -> Iterator[Callable[..., Record]]:
    """A library's process, as a function that sends it a seed, if given one, and waits for its reply."""
    library, _, flags = library.partition("+")
    if flags:
        given = [f"--{name}={str(value).lower()}" for name, value in CPU_OPTIONS.items()]
        settings = settings | {"XLA_FLAGS": " ".join([*given, os.environ.get("XLA_FLAGS", "")])}
    python = sys.executable if library in OURS else peers.python_of(library)
    command = [python, "-m", f"benchmarks.race.run_{'jaxrl' if library in OURS else library}", *arguments, library]
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=peers.ROOT, env=environment | settings, text=True, **pipes) as process:

        def ask(seed: int | None = None) -> Record:
            if seed is not None:
                print(seed, file=process.stdin, flush=True)
            line = process.stdout.readline()
            return json.loads(line or sys.exit(f"{library} failed on {arguments[1]}; its error is above."))

        try:
            yield ask
        finally:
            process.kill()


def _say(text: str) -> None:
    print(text, file=sys.stderr)
