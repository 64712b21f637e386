"""Races jaxrl against rejax, SBX, Stable-Baselines3 and RLtools on matched work.

Run it from the repository's root, on a quiet machine. It installs the peers, adds its results to those in
benchmarks/results, and rewrites the tables and the chart of docs/speed.md. With other rounds or another scale, or on
other hardware than those results are from, it writes to runs/race instead.
"""

import argparse
import importlib.metadata
import json
import os
import sys
from pathlib import Path

from benchmarks import pages
from benchmarks.race import measure, peers, report
from benchmarks.race.workloads import FIRST_STEP, OURS, SOLVED, WORKLOADS
from jaxrl.bench.device import describe_system

PUBLISHED = peers.ROOT / "benchmarks" / "results"
PARTS = {"speed": (tuple(WORKLOADS), 5), "first-step": (FIRST_STEP, 3), "solved": (SOLVED, 3)}
"""Each part's cases, and its rounds by default."""


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.race", description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=list(PARTS), help="with none, it only reports")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="the cases to run")
    parser.add_argument("--rounds", type=int, help="runs of each library (default: 5 for speed, otherwise 3)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the length of the runs for speed")
    parser.add_argument("--out", type=Path, help="a folder for the results and the chart; the docs are left alone")
    parser.add_argument("--setup", action="store_true", help="install the peers and stop")
    args = parser.parse_args()
    if (args.rounds is not None and args.rounds < 1) or not 0 < args.scale < float("inf"):
        parser.error(f"--rounds and --scale must be above 0; got {args.rounds} and {args.scale}")
    return args


def plain_peers(case: str) -> list[str]:
    return [peer for peer in WORKLOADS[case].peers if "+" not in peer and peer not in OURS]


def results_in(folder: Path) -> report.Results:
    files = sorted(folder.glob("race-jax*.json"))
    return {file.stem.removeprefix("race-jax"): json.loads(file.read_text()) for file in files}


def destination(args: argparse.Namespace, work: list[tuple[str, str]], file: str, hardware: str) -> Path:
    """A folder in which the work replaces no result from other hardware."""

    def is_ours(folder: Path) -> bool:
        saved = json.loads((folder / file).read_text()) if (folder / file).exists() else {}
        return all(saved[part][case]["hardware"] == hardware for part, case in work if case in saved.get(part, {}))

    if not args.out and args.rounds is None and args.scale == 1 and is_ours(PUBLISHED):
        return PUBLISHED
    folder = args.out or peers.ROOT / "runs" / "race"
    if not is_ours(folder):
        sys.exit(f"{folder} holds results from other hardware. Give --out another folder.")
    return folder


def installed_peers(cases: list[str]) -> set[str]:
    ready = set()
    for peer in sorted({peer for case in cases for peer in plain_peers(case)}):
        if reason := peers.obstacle(peer):
            print(f"Skipping {peer}: {reason}.", file=sys.stderr)
        else:
            peers.python_of(peer)
            ready.add(peer)
    return ready


def main() -> None:
    args = arguments()
    work = [(part, case) for part in args.parts for case in PARTS[part][0] if case in args.only]
    ready = installed_peers([case for _, case in work])
    if args.setup:
        return

    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # This process and the libraries' share the device.
    hardware = "{processor}, {cores} cores, {device}".format(**describe_system())
    file = f"race-jax{importlib.metadata.version('jax')}.json"
    folder = destination(args, work, file, hardware)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / file
    for part, case in work:
        if not ready.issuperset(plain_peers(case)):
            continue
        rounds = args.rounds or PARTS[part][1]
        if part == "speed":
            result = measure.speed(case, ["jaxrl", *WORKLOADS[case].peers], rounds, args.scale)
        else:
            rivals = plain_peers(case) or WORKLOADS[case].peers
            result = (measure.solved if part == "solved" else measure.first_step)(case, ["jaxrl", *rivals], rounds)
        saved = json.loads(path.read_text()) if path.exists() else {}
        saved.setdefault(part, {})[case] = {"hardware": hardware} | result
        path.write_text(json.dumps(saved, indent=1) + "\n")

    results = results_in(folder)
    tables = report.tables(results)
    print(*tables.values(), sep="\n\n")
    print(f"The results are in {folder}.", file=sys.stderr)
    report.chart(results, (pages.DOCS if folder == PUBLISHED else folder) / "race.png")
    if folder == PUBLISHED:
        pages.rewrite(pages.DOCS / "speed.md", tables)


if __name__ == "__main__":
    main()
