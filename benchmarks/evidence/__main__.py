"""Trains a table of agents, tasks and seeds, one run on each core, and rewrites the tables of `docs/evidence.md`.

    nohup python -m benchmarks.evidence [STUDY ...] &

A run that has a row in `benchmarks/results/evidence.json` is skipped, so the same command goes on where it stopped.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import Queue
from typing import Any

from benchmarks import pages, rows
from benchmarks.evidence import report
from benchmarks.evidence.studies import STUDIES
from benchmarks.race import peers
from benchmarks.system import system


def missing(name: str) -> Iterator[tuple[rows.Row, dict[str, Any]]]:
    """The start of each row and its job. Rivals are neighbors, so that they meet the machine in the same state."""
    study = STUDIES[name]
    for seed in study.seeds:
        for task in study.tasks:
            for label, entry in study.entries.items():
                row = {"study": name, "entry": label, "task": task, "seed": seed}
                if not rows.read("evidence", **row):
                    limits = {"steps": study.steps, "seconds": study.seconds, "mark": study.marks.get(task)}
                    given = {"keywords": dict(entry.keywords), "env": dict(study.env), "every": study.every}
                    yield row, row | entry._asdict() | limits | given


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.evidence", description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=f"of {', '.join(STUDIES)}; with none, it reports")
    parser.add_argument("--cores", nargs="+", type=int, default=sorted(os.sched_getaffinity(0)))
    given = parser.parse_args()
    if unknown := set(given.studies) - STUDIES.keys():
        parser.error(f"there is no study {', '.join(unknown)}")
    jobs = [pair for name in given.studies for pair in missing(name)]
    libraries = {job["library"] for _, job in jobs}
    if "sbx" in libraries and (reason := peers.obstacle("sbx")):
        sys.exit(f"{reason}.")
    pythons = {name: sys.executable if name == "jaxrl" else peers.python_of(name) for name in libraries}
    free, machine = Queue[int](), system()
    for core in given.cores:
        free.put(core)

    def run(row: rows.Row, job: dict[str, Any]) -> None:
        core = free.get()
        command = [pythons[job["library"]], "-m", "benchmarks.evidence.trial", json.dumps(job | {"core": core})]
        done = subprocess.run(command, cwd=peers.ROOT, capture_output=True, text=True, check=False)
        free.put(core)
        if done.returncode:
            raise SystemExit(f"{row} failed:\n{done.stderr}")
        result = json.loads(done.stdout.splitlines()[-1])
        rows.add("evidence", row | result | {"system": machine})
        print(row, {key: result[key] for key in ("mean_return", "steps", "seconds")}, flush=True)

    with ThreadPoolExecutor(len(given.cores)) as pool:
        list(pool.map(lambda pair: run(*pair), jobs))
    pages.rewrite(pages.DOCS / "evidence.md", report.tables())
    report.charts(pages.DOCS)


if __name__ == "__main__":
    main()
