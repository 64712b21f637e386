"""Trains each ability and its ablation on seeds 0 to 4. Run it from the repository's root.

Every result is saved as it arrives, so a second call runs only what is missing or has changed.
"""

import argparse
import dataclasses
import json
import sys
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxrl as rl
from benchmarks.abilities.experiments import EXPERIMENTS, Experiment
from benchmarks.abilities.goal_following import goal_following
from benchmarks.race.__main__ import machine
from jaxrl.analysis import bootstrap_interval

Record = dict[str, Any]


def score(experiment: Experiment, seed: int) -> Record:
    """Trains one seed, and plays its final policy."""
    env, began = experiment.environment, time.process_time()
    run = rl.train(experiment.built, env, steps=experiment.steps, seed=seed, progress=False)
    policies = {"greedy": run.policy, "sampled": run.policy}
    if experiment.uniform:  # With all weights at zero, every action has the same logit.
        policies["uniform"] = dataclasses.replace(run.policy, params=jax.tree.map(np.zeros_like, run.policy.params))
    scores = {
        name: rl.evaluate(policy, env, episodes=experiment.episodes, seed=seed, sample=name != "greedy").mean_return
        for name, policy in policies.items()
    }
    scores |= goal_following(experiment, run, seed) if experiment.goals else {}
    return {
        "scores": {name: round(x, 4) for name, x in scores.items()},
        "cpu_seconds": round(time.process_time() - began, 1),
    }


def table(results: dict[str, Record]) -> str:
    rows = [
        ["experiment", "steps", "score", "mean (95% bootstrap interval)", "seeds"],
        ["---", "--:", "---", "---", "---"],
    ]
    for name, result in results.items():
        runs = [run["scores"] for run in result["seeds"].values()]
        for measure in runs[0]:
            values = [run[measure] for run in runs]
            interval = "{:.3g} ({:.3g} to {:.3g})".format(*bootstrap_interval(values, statistic=np.mean))
            rows.append(
                [name, f"{result['setup']['steps']:,}", measure, interval, " ".join(f"{x:.3g}" for x in values)]
            )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.abilities", description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], metavar="PREFIX", help="run the names that start with these")
    parser.add_argument("--seeds", type=int, default=5, help="how many seeds, from 0; at least 5 (default: 5)")
    default_out = Path(__file__).parents[1] / "results" / "abilities.json"
    parser.add_argument("--out", type=Path, default=default_out, help="the results file; give a new one to start over")
    args = parser.parse_args()
    if args.seeds < 5:
        parser.error(f"--seeds must be at least 5; got {args.seeds}")
    if not (names := [name for name in EXPERIMENTS if name.startswith(tuple(args.only))]):
        parser.error(f"--only matches no experiment; they are {', '.join(EXPERIMENTS)}")

    results = json.loads(args.out.read_text()) if args.out.exists() else {}
    args.out.parent.mkdir(parents=True, exist_ok=True)
    for name in names:
        experiment = EXPERIMENTS[name]
        if results.get(name, {}).get("setup") != experiment.setup:
            about = machine() | {"jax": jax.__version__}
            results[name] = {"setup": experiment.setup, "machine": about, "seeds": {}}
        for seed in (seed for seed in range(args.seeds) if str(seed) not in results[name]["seeds"]):
            try:
                results[name]["seeds"][str(seed)] = run = score(experiment, seed)
            except rl.UsageError as error:
                print(f"Skipping {name}: {error}", file=sys.stderr)
                break
            print(f"{name}, seed {seed}: {run}", file=sys.stderr)
            partial = args.out.with_suffix(".partial")
            partial.write_text(
                json.dumps({key: results[key] for key in EXPERIMENTS if key in results}, indent=1) + "\n"
            )
            partial.replace(args.out)
    print(table({name: results[name] for name in names if results[name]["seeds"]}))


if __name__ == "__main__":
    main()
