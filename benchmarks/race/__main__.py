"""Times jaxrl in turns with its rivals, on the workloads that have no record for this jax, and rewrites their tables.

Run it from the repository's root, on a quiet machine. It installs the peers that it needs.
"""

import os
import sys
from collections.abc import Iterator
from typing import Any

from benchmarks import command, peers, records
from benchmarks.race.measure import measure
from benchmarks.race.studies import STUDIES
from benchmarks.race.workload import Workload
from benchmarks.study import Job


def race(jobs: list[Job]) -> Iterator[tuple[Job, dict[str, Any]]]:
    for job in jobs:
        libraries = [side.library for side in job.case.sides().values()]
        if all(map(peers.available, libraries)):
            for library in libraries:
                peers.python_of(library)  # Installs it before any clock starts.
            yield job, measure(job.case)


def main(arguments: list[str] | None = None) -> None:
    parser = command.new_parser("race", __doc__, STUDIES)
    rivals = sorted({name for study in STUDIES.values() for workload in study.cases for name in workload.rivals})
    parser.add_argument("--against", nargs="*", choices=rivals, metavar="RIVAL", help="such as rejax or sbx")
    parser.add_argument("--rounds", type=command.positive(int), help="both of these need --out or --no-store")
    given = parser.parse_args(arguments)

    def change(workload: Workload) -> Workload:
        kept = {name: x for name, x in workload.rivals.items() if given.against is None or name in given.against}
        return workload.replace(rivals=kept, rounds=given.rounds or workload.rounds)

    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # This process and the sides' share the device.
    here = records.system()["processor"]
    for name in given.studies if not (given.out or given.no_store) else ():
        if others := {record.system["processor"] for record in records.read(records.RESULTS, name)} - {here}:
            sys.exit(
                f"The records of {name} are from {others.pop()}, not {here}. Give --out or --no-store, or delete them."
            )
    command.run(given, STUDIES, race, change if given.rounds or given.against is not None else None)


if __name__ == "__main__":
    main()
