"""Trains hindsight, memory, demonstrations and offline agents beside their ablations, and rewrites their tables.

A run that has a row in `benchmarks/results/episodes.json` is skipped, so the same command goes on where it stopped.
"""

import argparse
import math
import time
from typing import Any

import jaxrl as rl
from benchmarks import pages, rows
from benchmarks.episodes.studies import STUDIES, Arm, Study
from benchmarks.system import system

SEEDS, EPISODES, LOOK_EVERY = range(3), 100, 1000


def trial(study: Study, arm: Arm, seed: int) -> dict[str, Any]:
    """The study's figure for one run. For "steps" it is None if the mark is never reached."""
    env, began = rl.make(study.env), time.process_time()
    agent, options = rl.agents.RECIPES[arm.agent](env, **arm.keywords), dict[str, Any]()
    if study.figure == "steps":
        options = {"log_every": LOOK_EVERY, "eval_every": LOOK_EVERY, "eval_episodes": EPISODES}
        options["callback"] = lambda report: report.get("eval_return", -math.inf) >= study.mark
    run = rl.train(agent, env, steps=study.steps, seed=seed, data=arm.data and arm.data(), progress=False, **options)
    if study.figure == "steps":
        figure = run.steps if run.evaluations[-1]["mean_return"] >= study.mark else None
    else:
        played = rl.evaluate(run.policy, env, episodes=EPISODES)
        figure = (played.info | {"return": played.mean_return})[study.figure]
    return {"figure": figure, "seconds": round(time.process_time() - began), "keywords": arm.keywords}


def table(name: str) -> str:
    study = STUDIES[name]

    def cell(arm: str, seed: int) -> str:
        for row in rows.read("episodes", study=name, arm=arm, seed=seed):
            x = row["figure"]
            return f"over {study.steps:,}" if x is None else f"{x:,.0f}" if abs(x) >= 100 else f"{x:.2f}"
        return "not run"

    heading = ["", *(f"seed {seed}" for seed in SEEDS)]
    return pages.table(heading, ([arm, *(cell(arm, seed) for seed in SEEDS)] for arm in study.arms))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.episodes", description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=f"of {', '.join(STUDIES)}; with none, it reports")
    names = parser.parse_args().studies
    if unknown := set(names) - STUDIES.keys():
        parser.error(f"there is no study {', '.join(unknown)}")
    for name in names:
        for label, arm in STUDIES[name].arms.items():
            for seed in SEEDS:
                if not rows.read("episodes", **(row := {"study": name, "arm": label, "seed": seed})):
                    rows.add("episodes", (row := row | trial(STUDIES[name], arm, seed)) | {"system": system()})
                    print(row, flush=True)
    for page in ("goals", "memory", "offline"):
        pages.rewrite(pages.DOCS / f"{page}.md", {name: table(name) for name in STUDIES})


if __name__ == "__main__":
    main()
