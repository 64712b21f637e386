"""The command line that the two harnesses share. It chooses what to measure, stores it, and reports."""

import argparse
import math
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from benchmarks import manual, pages, records
from benchmarks.records import Record
from benchmarks.study import Job, Study, stale

Harness = Callable[[list[Job]], Iterable[tuple[Job, dict[str, Any]]]]
"""Measures the jobs, and gives each one's figures as they arrive."""


def positive(kind: type) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not 0 < (value := kind(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"it must be above 0; got {text}")
        return value

    return number


def new_parser(name: str, description: str, studies: dict[str, Study]) -> argparse.ArgumentParser:
    def study(text: str) -> str:
        if text not in studies:
            raise argparse.ArgumentTypeError(f"there is no study {text}; the studies are {', '.join(studies)}")
        return text

    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}", description=description)
    add = parser.add_argument
    add("studies", nargs="*", type=study, metavar="STUDY", help="with none, it lists them and what is stale in each")
    add("--only", nargs="+", metavar="NAME", help="just the cases with such a label, agent or task")
    add("--again", choices=["stale", "all"], help="measure these too, and not only what has no record")
    add("--scale", type=positive(float), help="multiplies every budget; it needs --out or --no-store")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--out", type=Path, help="a folder for the records and charts; the manual is left alone")
    where.add_argument("--no-store", action="store_true", help="measure afresh, print the tables and keep nothing")
    return parser


def jobs(studies: dict[str, Study], folder: Path, again: str | None) -> list[Job]:
    """Within a study, rivals are neighbors, so that they meet the machine in the same state."""
    due = []
    for name, study in studies.items():
        own, tasks = [], [case.task for case in study.cases]
        for case, stored in study.results(name, folder).items():
            kept = {x.repeat for x in stored if not again or (again == "stale" and not case.differences(x.settings))}
            own += [Job(name, case, repeat) for repeat in case.repeats() if repeat not in kept]
        due += sorted(own, key=lambda job: (job.repeat, tasks.index(job.case.task)))
    return due


def run(
    given: argparse.Namespace, studies: dict[str, Study], harness: Harness, change: Callable[[Any], Any] | None = None
) -> None:
    """Does what the arguments say. `change` is for a harness's own flags, if they alter the cases."""
    if not given.studies:
        for name, study in studies.items():
            results = study.results(name, given.out or records.RESULTS)
            missing = sum(not own for own in results.values())
            print(f"{name}: {len(results) - missing} of {len(results)} cases measured.", *stale(results), sep="\n    ")
        return
    if (given.scale or change) and not (given.out or given.no_store):
        raise SystemExit("These flags change what is measured, so give --out FOLDER or --no-store too.")
    chosen = {name: studies[name]._replace(cases=_chosen(studies[name], given, change)) for name in given.studies}
    if not any(study.cases for study in chosen.values()):
        raise SystemExit(f"No case of {', '.join(chosen)} has the label, agent or task {' or '.join(given.only)}.")

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) if given.no_store else given.out or records.RESULTS
        commit, system = records.commit(), records.system()
        for (name, case, repeat), figures in harness(jobs(chosen, folder, given.again)):
            date = time.strftime("%Y-%m-%d %H:%M", time.gmtime())
            record = Record(case.label, case.task, repeat, commit, date, figures, system, case.settings())
            records.store(folder, name, record)
        published = folder.resolve() == records.RESULTS.resolve()
        for name, study in chosen.items():
            study = studies[name] if published else study
            results = study.results(name, folder)
            print(f"{name}\n\n{study.report(results)}\n")
            for file, draw in study.charts.items() if any(results.values()) and not given.no_store else ():
                draw(results).savefig((pages.DOCS if published else folder) / file, dpi=90, metadata={"Software": None})
    if published:
        manual.rewrite()


def _chosen(study: Study, given: argparse.Namespace, change: Callable[[Any], Any] | None) -> list[Any]:
    cases = [x for x in study.cases if not given.only or {x.label.replace("`", ""), x.agent, x.task} & {*given.only}]
    cases = [case.scaled(given.scale) for case in cases] if given.scale else cases
    return list(map(change, cases)) if change else cases
