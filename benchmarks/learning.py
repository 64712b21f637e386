"""Trains each agent through the command line and scores it over 100 episodes, for `docs/results.md`.

    python -m benchmarks.learning [--only AGENT ...]

Every training and every scoring is a new process. Results are added to `results/learning.json` as they arrive, and
those already there are not run again.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import pages, rows

SEEDS = (0, 1, 2)
MULTI_GOAL = "jaxrl/MultiGoal-v0"


class Case(NamedTuple):
    agent: str
    env: str
    steps: int
    at_least: float
    flags: str = ""


CASES = [
    Case("sac", "Pendulum-v1", 20_000, -200),
    Case("categorical_sac", "Pendulum-v1", 30_000, -200),
    Case("ppo", "CartPole-v1", 200_000, 475),
    Case("ppo", "jaxrl/CartPole-v1", 500_000, 475),
    Case("sql", MULTI_GOAL, 10_000, -205),
    *(Case(agent, "CartPole-v1", 500_000, 475) for agent in ("a2c", "ppo_kl", "trpo", "awr", "reinforce")),
    Case("dqn", "CartPole-v1", 100_000, 475),
    Case("dqn", "CartPole-v1", 100_000, 475, "--quantiles 16"),
    Case("pqn", "CartPole-v1", 300_000, 475),
    Case("a3c", "CartPole-v1", 1_000_000, 475),
    *(Case(agent, "Pendulum-v1", 30_000, -200) for agent in ("ddpg", "td3", "naf", "sql")),
    *(Case(agent, "Pendulum-v1", 300_000, -200) for agent in ("ppo", "ppo_kl", "trpo")),
    *(Case(agent, "Pendulum-v1", 6_000, -200) for agent in ("droq", "crossq", "redq")),
    Case("tqc", "Pendulum-v1", 12_000, -200),
    Case("ddpg", "MountainCarContinuous-v0", 100_000, 85),
    Case("sac", "Pendulum-v1", 20_000, -200, "--precision bfloat16"),
    Case("ppo", "CartPole-v1", 200_000, 475, "--precision bfloat16"),
]


def jaxrl(*arguments: object) -> str:
    command = [sys.executable, "-m", "jaxrl", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def multi_goal_score(folder: str, episodes: int = 1000) -> dict[str, Any]:
    """The return of sampled actions, and the share of episodes that end at each goal."""
    import jax
    import numpy as np

    import jaxrl as rl

    policy, env = rl.load(folder).policy, rl.make(MULTI_GOAL)
    keys = jax.random.split(jax.random.key(0), episodes)
    state, obs = jax.vmap(env.reset)(keys)
    returns, goal = np.zeros(episodes), np.full(episodes, -1)
    for t in range(env.time_limit):
        state, obs, reward, arrived = jax.vmap(env.step)(state, policy(obs, key=jax.random.key(t + 1)), keys)
        returns += np.where(goal < 0, reward, 0)
        nearest = np.linalg.norm(obs[:, None] - np.asarray(env.goals), axis=-1).argmin(1)
        goal = np.where((goal < 0) & arrived, nearest, goal)
    shares = [float(np.mean(goal == index)) for index in range(4)]
    return {
        "mean_return": returns.mean(),
        "goal_shares": shares,
        "met": bool(returns.mean() <= -175 and min(shares) >= 0.05),
    }


def measure(case: Case, seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        jaxrl(
            "train", case.agent, case.env, "--steps", case.steps, "--seed", seed, "--out", folder, *case.flags.split()
        )
        seconds = time.monotonic() - began
        if case.env == MULTI_GOAL:
            score = multi_goal_score(folder)
        else:
            scored = json.loads(jaxrl("eval", folder, "--env", case.env.removeprefix("jaxrl/"), "--json"))
            score = {"mean_return": scored["mean_return"]}
        versions = json.loads((Path(folder) / "run.json").read_text())["versions"]
    score["met"] = bool(score.get("met", True) and score["mean_return"] >= case.at_least)
    print(f"{case} seed {seed}: {score} after {seconds:.0f} s", file=sys.stderr)
    return case._asdict() | {"seed": seed} | score | {"jax": versions["jax"]}


def rows_of(case: Case) -> dict[int, rows.Row]:
    return {row["seed"]: row for row in rows.read("learning", **case._asdict())}


def cells(case: Case) -> list[str]:
    scores = {
        seed: f"{row['mean_return']:.1f}{'' if row['met'] else ' (missed)'}" for seed, row in rows_of(case).items()
    }
    agent = f"{case.agent} {case.flags}".strip()
    return [f"`{agent}`", case.env, f"{case.steps:,}", str(case.at_least), *(scores.get(seed, "") for seed in SEEDS)]


def tables() -> dict[str, str]:
    heading = ["agent", "task", "steps", "pass mark", *(f"seed {seed}" for seed in SEEDS)]
    return {"learning": pages.table(heading, map(cells, CASES))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", metavar="AGENT[:TASK]", help="Run just these.")
    only = parser.parse_args().only
    for case in CASES:
        for seed in SEEDS:
            if (not only or {case.agent, f"{case.agent}:{case.env}"} & set(only)) and seed not in rows_of(case):
                rows.add("learning", measure(case, seed))
    pages.rewrite(pages.DOCS / "results.md", tables())


if __name__ == "__main__":
    main()
