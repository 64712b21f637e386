"""Measures each suite, and writes the tables of `docs/suites.md`.

    python -m benchmarks.suites [rates | learning] [PREFIX ...]

With no arguments it only writes the tables. Name the prefixes of the ids whose suites are installed, such as `pgx`.
The latest row of each task in `results/suite_rates.json` and `results/suite_learning.json` is the one shown.
"""

import argparse
import importlib
import importlib.metadata
from pathlib import Path

from benchmarks import pages, rows
from benchmarks.suites import measure
from jaxrl.bench.device import describe_system

FILES = sorted(Path(__file__).with_name("tasks").glob("*.py"))
TASKS = [task for path in FILES for task in importlib.import_module(f"benchmarks.suites.tasks.{path.stem}").TASKS]


def tables() -> dict[str, str]:
    speed, learned = [], []
    for task in TASKS:
        rate = (rows.read("suite_rates", id=task.id) or [{}])[-1]
        if rate:
            share = f"{rate['ours'] / rate['own']:.0%}"
            speed.append([f"`{task.id}`", *(f"{float(f'{rate[side]:.3g}'):,.0f}" for side in ("own", "ours")), share])
        for row in rows.read("suite_learning", command=task.command)[-1:]:
            chance = row.get("random_return", rate.get("random_return"))
            random = "" if chance is None else f"{chance:.3g}"
            learned.append([f"`{task.command}`", f"{row['mean_return']:.4g}", random, task.peer])
    return {
        "rates": pages.table(["task", "the suite alone", "through `rl.train`", "share"], speed),
        "learning": pages.table(["command", "return", "random policy", "others"], learned),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", nargs="?", choices=["rates", "learning"])
    parser.add_argument("prefixes", nargs="*", default=[""])
    given = parser.parse_args()
    for task in TASKS:
        if given.what and task.id.startswith(tuple(given.prefixes)):
            row, found = {"id": task.id} | getattr(measure, given.what)(task), describe_system()
            print(row, flush=True)
            system = f"{found['processor']}, {found['cores']} core(s); jax {importlib.metadata.version('jax')}"
            rows.add(f"suite_{given.what}", row | {"system": system})
    pages.rewrite(pages.DOCS / "suites.md", tables())


if __name__ == "__main__":
    main()
