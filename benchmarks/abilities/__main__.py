"""Trains each method and its ablation on seeds 0 to 4, and rewrites the tables of `docs/abilities.md`.

    python -m benchmarks.abilities [TABLE ...]

Each result is added to `results/abilities.json` as it arrives, so the same command runs only what is missing or has
changed.
"""

import argparse
import time

import numpy as np

import jaxrl as rl
from benchmarks import pages, rows
from benchmarks.abilities.experiment import Experiment
from benchmarks.abilities.experiments import TABLES
from benchmarks.system import system

SEEDS = range(5)


def score(experiment: Experiment, seed: int) -> rows.Row:
    """Trains one seed, and plays its final policy."""
    began = time.process_time()
    run = rl.train(experiment.built, experiment.environment, steps=experiment.steps, seed=seed, progress=False)
    env, episodes = experiment.scoring_environment, experiment.episodes
    scores = {
        name: rl.evaluate(run.policy, env, episodes=episodes, seed=seed, sample=name == "sampled").mean_return
        for name in ("greedy", "sampled")
    }
    scores |= experiment.measure(experiment, run, seed) if experiment.measure else {}
    return {"scores": {name: round(x, 4) for name, x in scores.items()}, "seconds": round(time.process_time() - began)}


def table(experiments: dict[str, Experiment]) -> str:
    """Each cell has the mean, and then every seed."""
    runs = {name: rows.read("abilities", setup=x.setup) for name, x in experiments.items()}
    measures = list(dict.fromkeys(measure for own in runs.values() for row in own for measure in row["scores"]))

    def cell(name: str, measure: str) -> str:
        values = [row["scores"][measure] for row in runs[name] if measure in row["scores"]]
        digits = 2 if max(map(abs, values), default=0) < 20 else 0
        each = "; ".join(f"{x:,.{digits}f}" for x in values)
        return f"**{np.mean(values):,.{digits}f}** ({each})" if values else ""

    cells = ([name, f"{x.steps:,}", *(cell(name, measure) for measure in measures)] for name, x in experiments.items())
    return pages.table(["", "steps", *measures], cells)


def tables() -> dict[str, str]:
    return {name: table(experiments) for name, experiments in TABLES.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.abilities", description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"of {', '.join(TABLES)}; with none, it reports")
    given = parser.parse_args().tables
    if unknown := set(given) - TABLES.keys():
        parser.error(f"there is no table {', '.join(unknown)}")
    for name, experiment in (pair for table in given for pair in TABLES[table].items()):
        for seed in SEEDS:
            if not rows.read("abilities", setup=experiment.setup, seed=seed):
                result = score(experiment, seed)
                rows.add("abilities", {"setup": experiment.setup, "seed": seed} | result | {"system": system()})
                print(f"{name}, seed {seed}: {result}", flush=True)
    pages.rewrite(pages.DOCS / "abilities.md", tables())


if __name__ == "__main__":
    main()
