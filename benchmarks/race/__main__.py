"""Races jaxrl against rejax and SBX on matched work. Run it from the repository's root, on a quiet machine.

Each library gets its own process and compiles off the clock. The two then take turns, one waiting while the other
trains, and swap places every round.
"""

import argparse
import contextlib
import importlib.metadata
import json
import os
import platform
import re
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.race import peers
from benchmarks.race.workloads import WORKLOADS

Record = dict[str, Any]


@contextlib.contextmanager
def started(library: str, case: str, scale: float) -> Iterator[tuple[Record, Callable[[int], Record]]]:
    """A library's process, once it has compiled: what it says of itself, and a function that times a run."""
    python = sys.executable if library == "jaxrl" else peers.python_of(library)
    command = [python, "-m", f"benchmarks.race.run_{library}", case, str(scale)]
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # Two processes share the device.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=peers.ROOT, env=environment, text=True, **pipes) as process:

        def reply() -> Record:
            return json.loads(process.stdout.readline() or sys.exit(f"{library} failed on {case}; its error is above."))

        def time_run(seed: int) -> Record:
            print(seed, file=process.stdin, flush=True)
            return reply()

        try:
            yield reply(), time_run
        finally:
            process.kill()


def race(case: str, rounds: int, scale: float) -> Record:
    workload = WORKLOADS[case].scaled(scale)
    libraries = ["jaxrl", workload.peer]
    sides, timers = {}, {}
    with contextlib.ExitStack() as stack:
        for library in libraries:
            about, timers[library] = stack.enter_context(started(library, case, scale))
            sides[library] = about | {"runs": []}
        for seed in range(rounds):
            for library in reversed(libraries) if seed % 2 else libraries:
                run = timers[library](seed)
                run["steps_per_second"] = workload.learning_steps / run["seconds"]
                sides[library]["runs"].append(run)
                print(f"{case}, round {seed + 1}, {library}: {run['steps_per_second']:,.0f} steps/s", file=sys.stderr)
                if run["compilations"]:
                    print(f"Warning: {library} compiled on the clock, so this time is too long.", file=sys.stderr)

    for side in sides.values():
        side |= {
            name: statistics.median(run[name] for run in side["runs"]) for name in ("steps_per_second", "mean_return")
        }
    pairs = zip(*(sides[library]["runs"] for library in libraries), strict=True)
    ratios = [theirs["seconds"] / ours["seconds"] for ours, theirs in pairs]
    ratio = {"median": statistics.median(ratios), "min": min(ratios), "max": max(ratios)}
    work = {"env": workload.env, "steps": workload.steps, "settings": workload.settings, "peer": workload.peer}
    return work | {"ratio": ratio, "libraries": sides}


def table(cases: dict[str, Record]) -> str:
    rows = [["case", "steps", "jaxrl steps/s", "return", "peer", "peer steps/s", "return", "ratio (min to max)"]]
    rows.append(["---", "--:", "--:", "--:", "---", "--:", "--:", "---"])
    for case, result in cases.items():
        sides = (result["libraries"][library] for library in ("jaxrl", result["peer"]))
        ours, theirs = ([f"{side['steps_per_second']:,.0f}", f"{side['mean_return']:.0f}"] for side in sides)
        ratio = "{median:.2f}x ({min:.2f} to {max:.2f})".format(**result["ratio"])
        rows.append([case, f"{result['steps']:,}", *ours, result["peer"], *theirs, ratio])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def machine() -> Record:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    return {
        "cpu": model[1] if model else platform.processor() or platform.machine(),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "flags": {name: os.environ[name] for name in ("XLA_FLAGS", "PJRT_NPROC") if name in os.environ},
    }


def main() -> None:
    default_out = peers.ROOT / "benchmarks" / "results" / f"race-jax{importlib.metadata.version('jax')}.json"
    parser = argparse.ArgumentParser(prog="python -m benchmarks.race", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each library in each case (default: 5)")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="the cases to run")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the length of every run")
    parser.add_argument("--out", type=Path, default=default_out, help="the results file; its other cases are kept")
    parser.add_argument("--setup", action="store_true", help="install the peers and stop")
    args = parser.parse_args()
    if args.rounds < 1 or not 0 < args.scale < float("inf"):
        parser.error(f"--rounds and --scale must be above 0; got {args.rounds} and {args.scale}")

    cases = []
    for case in args.only:
        if reason := peers.obstacle(WORKLOADS[case].peer):
            print(f"Skipping {case}: {reason}.", file=sys.stderr)
        else:
            peers.python_of(WORKLOADS[case].peer)
            cases.append(case)
    if args.setup or not cases:
        return

    results = json.loads(args.out.read_text()) if args.out.exists() else {}
    args.out.parent.mkdir(parents=True, exist_ok=True)
    for case in cases:
        results[case] = race(case, args.rounds, args.scale) | {"machine": machine()}
        args.out.write_text(json.dumps(results, indent=2) + "\n")
    print(table({case: results[case] for case in cases}))


if __name__ == "__main__":
    main()
