"""Runs the MuJoCo cases that have no result for today's settings, and rewrites their part of the manual."""

import argparse

from benchmarks import pages, rows
from benchmarks.locomotion import report
from benchmarks.locomotion.cases import CASES, results
from benchmarks.locomotion.measure import measure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.locomotion", description=__doc__)
    parser.add_argument("--only", nargs="*", choices=CASES, default=list(CASES), help="with none, it only reports")
    names = parser.parse_args().only
    for seed in range(max((CASES[name].seeds for name in names), default=0)):  # The cases take turns.
        for name in names:
            if seed < CASES[name].seeds and seed not in [row["seed"] for row in results(name)]:
                rows.add("mujoco", measure(name, seed))
    tables = report.tables()
    print(*tables.values(), sep="\n\n")
    pages.rewrite(pages.DOCS / "mujoco.md", tables)
    report.chart(pages.DOCS / "mujoco.png")


if __name__ == "__main__":
    main()
