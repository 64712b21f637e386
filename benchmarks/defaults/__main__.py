"""Sweeps candidate defaults, compares the shipped ones with the peers', and rewrites their part of the manual.

Runs that are already in `benchmarks/results` are skipped.
"""

import argparse

from benchmarks import pages
from benchmarks.defaults import report
from benchmarks.defaults.held_out import compare
from benchmarks.defaults.tune import tune


def main() -> None:
    argparse.ArgumentParser(prog="python -m benchmarks.defaults", description=__doc__).parse_args()
    for part in (tune, compare):
        for agent in ("ppo", "sac"):
            part(agent)
    tables = report.tables()
    print(*tables.values(), sep="\n\n")
    pages.rewrite(pages.DOCS / "mujoco.md", tables)


if __name__ == "__main__":
    main()
