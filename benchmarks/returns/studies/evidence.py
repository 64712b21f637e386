"""Return for the time spent. No preset applies."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from benchmarks import pages
from benchmarks.records import Record
from benchmarks.returns.arm import NOTHING, Arm
from benchmarks.returns.studies.minutes import SAC_AT_A_MILLION, pooled
from benchmarks.returns.tables import each, grid, iqm, mean, seeds, tasks_of
from benchmarks.study import Results, Study

PUBLISHED = {"SAC": (586, 516), "[SimbaV2](https://github.com/dojeon-ai/SimbaV2)": (890, 800)}
"""On the tasks of the study `control`, the means over the seeds in SimbaV2's result files."""


def beside_published(results: Results) -> str:
    heading, rows = grid(results, "agent", _cell)
    return pages.table(heading, rows + [[name, *map(str, x)] for name, x in PUBLISHED.items()])


def table(results: Results) -> str:
    heading, rows = grid(results, "agent", _cell)
    if len(rows) < 2 or not set(tasks_of(results)) <= SAC_AT_A_MILLION.keys():
        return pages.table(heading, rows)
    return pages.table([*heading, "IQM (95% interval)"], [[*row, iqm(pooled(results, row[0]))] for row in rows])


def _cell(arm: Arm, runs: list[Record]) -> str:
    if arm.mark is not None:
        seconds = [run.figures["seconds"] if run.figures["solved"] else math.inf for run in runs]
        return f"**{np.median(seconds):.0f} s** ({'; '.join(f'{x:.0f}' for x in seconds)})".replace("inf", "never")
    text = seeds(each(runs), ".0f")
    if not arm.agent:
        return text
    if arm.seconds:
        return f"{text} at {mean(runs, 'steps') / 1000:,.0f}k steps"
    return f"{text} in {mean(runs, 'seconds') / 60:.1f} minutes"


def crossed(agents: list[Arm], tasks: Iterable[str], **fields: Any) -> list[Arm]:
    """Each agent on each task. On MuJoCo, it meets the starts that a peer would."""
    starts = {task: {"scores": ["same_starts"], "episodes": 20} for task in SAC_AT_A_MILLION}
    return [x.replace(task=task, **{"every": 500} | starts.get(task, {}) | fields) for x in agents for task in tasks]


OURS = Arm("`categorical_sac`", "categorical_sac", "")
ABLATIONS = [
    OURS,
    OURS.replace(label="Adam, at a rate of 0.001", keywords={"soap": False, "learning_rate": 1e-3}),
    Arm("the squared loss", "benchmarks.agents:squared", ""),
    OURS.replace(label="without averaging", keywords={"averaging": 0.0}),
    OURS.replace(label="with the unit norm", keywords={"unit_norm": True}),
    NOTHING,
]
BOARDS = {"normalize": False, "decay_steps": 10**7}
PQN = {"hidden": (128,), "activation": "relu", "num_envs": 128, "horizon": 32, "epochs": 2, "minibatches": 32}
PQN |= {"learning_rate": 5e-4, "exploration_steps": 10**6}  # The authors' rollouts and schedules.
PPO = {"num_envs": 64, "epochs": 4, "minibatches": 8, "learning_rate": 2.5e-3, "entropy": 0.01}
MINATAR = [
    Arm("`pqn`", "pqn", "", None, BOARDS | PQN),
    Arm("`ppo`", "benchmarks.agents:flat_ppo", "", None, BOARDS | PPO),
]
CONTROL = ["dm_control/cheetah-run", "dm_control/walker-run"]
SOLVE = [
    Arm(f"`{agent}`", agent, task, seconds=90, mark=mark, every=4096, looks=20, seeds=range(5))
    for agent in ("pqn", "dqn")
    for task, mark in {"jaxrl/CartPole-v1": 475, "jaxrl/Acrobot-v1": -100}.items()
]
GAMES = ["gymnax/Breakout-MinAtar", "gymnax/SpaceInvaders-MinAtar"]
STUDIES = {
    "control": Study(crossed([OURS], CONTROL, steps=250_000, env={"action_repeat": 2}, seeds=[0]), beside_published),
    "ablation": Study(crossed(ABLATIONS, ["HalfCheetah-v5", "Walker2d-v5"], seconds=70), table),
    "minatar": Study(crossed(MINATAR, GAMES, steps=10**7, seeds=[0]), table),
    "solve": Study(SOLVE, table),
}
