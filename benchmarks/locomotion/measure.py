"""Trains one seed of a case through the command line, scores it, and boils its folder down to a row."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import rows
from benchmarks.learning import jaxrl
from benchmarks.locomotion.cases import CASES
from benchmarks.system import system

RUNS = Path(__file__).parents[2] / "runs" / "mujoco"
CURVE_POINTS = 20


def measure(name: str, seed: int) -> rows.Row:
    """An interrupted run resumes from its folder under `runs/mujoco`."""
    case = CASES[name]
    folder = RUNS / f"{name}-{seed}"
    watching = ["--eval-every", case.steps // CURVE_POINTS, "--eval-episodes", 5, "--no-tensorboard"]
    jaxrl(*case.command(seed), *watching, "--out", folder)
    returns = json.loads(jaxrl("eval", folder, "--episodes", 100, "--json"))["returns"]
    run, curve = json.loads((folder / "run.json").read_text()), _curve(folder)
    return {
        "case": name,
        "seed": seed,
        "mean_return": round(float(np.mean(returns)), 2),
        "std": round(float(np.std(returns)), 2),
        "keywords": run["settings"]["keywords"],
        "curve": curve,
        "system": system(),
    }


def _curve(folder: Path) -> dict[str, list[Any]]:
    """The evaluations, against steps and seconds. Summing the logged rates leaves out any time spent stopped."""
    metrics, evaluations = (
        [json.loads(line) for line in (folder / f"{log}.jsonl").read_text().splitlines()]
        for log in ("metrics", "evaluations")
    )
    logged = np.array([0, *(row["step"] for row in metrics)])
    elapsed = np.cumsum([0, *np.diff(logged) / [row["steps_per_second"] for row in metrics]])
    steps = [row["step"] for row in evaluations]
    return {
        "steps": steps,
        "seconds": np.interp(steps, logged, elapsed).round().astype(int).tolist(),
        "return": [round(row["mean_return"], 1) for row in evaluations],
    }
