"""Trains and scores the runs of the named studies that have no record, one on each core, and rewrites their tables.

Each record is stored as it arrives, so the same command goes on where it stopped. It needs Linux.
"""

import dataclasses
import functools
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from queue import Queue
from typing import Any

from benchmarks import command, peers
from benchmarks.returns.studies import STUDIES
from benchmarks.study import Job


def measure(jobs: list[Job], cores: list[int]) -> Iterator[tuple[Job, dict[str, Any]]]:
    """A run that fails is named at the end, and costs no other run its record."""
    jobs = [job for job in jobs if peers.available(job.case.library)]
    pythons = {job.case.library: peers.python_of(job.case.library) for job in jobs}
    free, failed = Queue[int](), []
    for core in cores:
        free.put(core)

    def run(job: Job) -> subprocess.CompletedProcess:
        arm, core = json.dumps(dataclasses.asdict(job.case.replace(seeds=[job.repeat]))), free.get()
        words = [pythons[job.case.library], "-m", "benchmarks.returns.trial", arm, str(core)]
        environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        try:
            return subprocess.run(words, cwd=peers.ROOT, env=environment, capture_output=True, text=True)
        finally:
            free.put(core)

    pool = ThreadPoolExecutor(len(cores))
    try:
        running = {pool.submit(run, job): job for job in jobs}
        for future in as_completed(running):
            job, done = running[future], future.result()
            name = f"{job.study}, {job.case.label} on {job.case.task}, seed {job.repeat}"
            if done.returncode:
                failed.append(name)
                print(f"{name} failed:\n{done.stderr}", file=sys.stderr)
                continue
            figures = json.loads(done.stdout)
            print(f"{name}: {figures['return']:,.2f} after {figures['seconds']:.0f} s", file=sys.stderr)
            yield job, figures
    finally:
        pool.shutdown(cancel_futures=True)
    if failed:
        sys.exit(f"These runs failed, and their errors are above: {'; '.join(failed)}.")


def main(arguments: list[str] | None = None) -> None:
    parser, cores = command.new_parser("returns", __doc__, STUDIES), sorted(os.sched_getaffinity(0))
    parser.add_argument("--cores", nargs="+", type=int, choices=cores, default=cores, metavar="N", help="which to use")
    parser.add_argument("--seeds", nargs="+", type=int, metavar="N", help="other seeds; it needs --out or --no-store")
    given = parser.parse_args(arguments)
    reseeded = given.seeds and (lambda arm: arm.replace(seeds=given.seeds))
    command.run(given, STUDIES, functools.partial(measure, cores=given.cores), reseeded)


if __name__ == "__main__":
    main()
