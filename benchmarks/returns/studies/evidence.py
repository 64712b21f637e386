"""Return for the time spent, for `docs/evidence.md`. No preset applies."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

import jaxrl as rl
from benchmarks import pages
from benchmarks.records import Record
from benchmarks.returns.arm import Arm
from benchmarks.returns.tables import curves, each, grid, labels_of, matrix, mean, tasks_of
from benchmarks.study import Results, Study

SAC_AT_A_MILLION = {
    "HalfCheetah-v5": 11321,
    "Hopper-v5": 2787,
    "Walker2d-v5": 4536,
    "Ant-v5": 5734,
    "Humanoid-v5": 4826,
}
"""The SAC baseline in SimbaV2's result files, on the v4 tasks. A return is divided by it before tasks are pooled."""


def table(results: Results) -> str:
    heading, rows = grid(results, "agent", _cell)
    if len(rows) < 2 or not set(tasks_of(results)) <= SAC_AT_A_MILLION.keys():
        return pages.table(heading, rows)
    text = pages.table([*heading, "IQM (95% interval)"], [[*row, _iqm(_scores(results, row[0]))] for row in rows])
    peers = {arm.label: arm.seconds for arm in results if arm.library != "jaxrl"}
    return "\n\n".join([text, *(x for peer, limit in peers.items() if (x := _sooner(results, peer, limit)))])


def _cell(arm: Arm, runs: list[Record]) -> str:
    if arm.mark is not None:
        seconds = [run.figures["seconds"] if run.figures["solved"] else math.inf for run in runs]
        return f"**{np.median(seconds):.0f} s** ({'; '.join(f'{x:.0f}' for x in seconds)})".replace("inf", "never")
    text = f"**{mean(runs):,.0f}**" + f" ({'; '.join(f'{x:,.0f}' for x in each(runs))})" * (len(runs) > 1)
    if arm.seconds:
        return f"{text} at {mean(runs, 'steps') / 1000:,.0f}k steps"
    return f"{text} in {mean(runs, 'seconds') / 60:.0f} minutes"


def _scores(results: Results, label: str, seconds: float | None = None) -> np.ndarray:
    """`[seeds, tasks]`: greedy at the end, or in training at a time."""

    def score(run: Record) -> float:
        curve = run.figures["curve"]
        before = [
            -np.inf,
            *(x for at, x in zip(curve["seconds"], curve["return"], strict=True) if at <= (seconds or 0)),
        ]
        return (before[-1] if seconds else run.figures["return"]) / SAC_AT_A_MILLION[run.task]

    return matrix(results, label, score)


def _iqm(scores: np.ndarray) -> str:
    if not scores.size:
        return ""
    estimate, low, high = rl.analysis.bootstrap_interval(scores)
    return f"{estimate:.2f}" + f" ({low:.2f} to {high:.2f})" * (len(scores) > 1)


def _sooner(results: Results, peer: str, limit: int) -> str:
    ours = labels_of(results)[0]
    if not (theirs := _scores(results, peer)).size or not _scores(results, ours).size:
        return ""
    for seconds in range(1, limit + 1):
        if rl.analysis.iqm(_scores(results, ours, seconds)) >= rl.analysis.iqm(theirs):
            return (
                f"The IQM of the training returns of {ours}, which include exploration, passes the final greedy IQM of "
                f"{peer} after {seconds} s. That is {limit / seconds:.1f} times sooner."
            )
    return f"The IQM of the training returns of {ours} never passes the final greedy IQM of {peer}."


def crossed(agents: list[Arm], tasks: Iterable[str], **fields: Any) -> list[Arm]:
    """Each agent on each task. On MuJoCo, it meets the starts that a peer would."""
    starts = {task: {"scores": ["same_starts"], "episodes": 20} for task in SAC_AT_A_MILLION}
    return [x.replace(task=task, **{"every": 500} | starts.get(task, {}) | fields) for x in agents for task in tasks]


def first_task(results: Results) -> Any:
    figure = curves({arm: runs for arm, runs in results.items() if arm.task == tasks_of(results)[0]}, ["seconds"])
    figure.axes[0].set_xlabel("seconds on one CPU core, from the start of the process")
    return figure


OURS = Arm("`categorical_sac`", "categorical_sac", "")
PLAIN = OURS.replace(label="no unit norm and no LayerNorm", keywords={"unit_norm": False, "layer_norm": False})
ABLATIONS = [
    OURS,
    Arm("the squared loss", "benchmarks.agents:squared", ""),
    OURS.replace(label="no unit norm", keywords={"unit_norm": False}),
    PLAIN,
    OURS.replace(label="critics of 128x128", keywords={"hidden": (128, 128)}),
]
BOARDS = {"normalize": False, "decay_steps": 10**7}
PQN = {"hidden": (128,), "activation": "relu", "num_envs": 128, "horizon": 32, "epochs": 2, "minibatches": 32}
PQN |= {"learning_rate": 5e-4, "exploration_steps": 10**6}  # The authors' rollouts and schedules.
PPO = {"num_envs": 64, "epochs": 4, "minibatches": 8, "learning_rate": 2.5e-3, "entropy": 0.01}
MINATAR = [
    Arm("`pqn`", "pqn", "", None, BOARDS | PQN),
    Arm("`ppo`", "benchmarks.agents:flat_ppo", "", None, BOARDS | PPO),
]
LONG = {"steps": 10**6, "every": 5000, "seeds": [0]}
CONTROL = ["dm_control/cheetah-run", "dm_control/walker-run"]
CHARTED = {
    "minutes": crossed([OURS, Arm("SBX's SAC", "sac", "", library="sbx")], SAC_AT_A_MILLION, seconds=300),
    "long": crossed([OURS], ["HalfCheetah-v5", "Humanoid-v5"], **LONG),
    "control": crossed([OURS], CONTROL, steps=250_000, env={"action_repeat": 2}, seeds=[0]),
    "ablation": crossed(ABLATIONS, ["HalfCheetah-v5", "Hopper-v5"], seconds=120),
    "late": crossed([PLAIN], ["HalfCheetah-v5"], **LONG),
    "minatar": crossed(MINATAR, ["gymnax/Breakout-MinAtar", "gymnax/SpaceInvaders-MinAtar"], steps=10**7, seeds=[0]),
}
SOLVE = [
    Arm(f"`{agent}`", agent, task, seconds=90, mark=mark, every=4096, looks=20, seeds=range(5))
    for agent in ("pqn", "dqn")
    for task, mark in {"jaxrl/CartPole-v1": 475, "jaxrl/Acrobot-v1": -100}.items()
]
STUDIES = {name: Study(arms, table, {f"evidence-{name}.png": curves}) for name, arms in CHARTED.items()}
STUDIES["minutes"].charts["learning.png"] = first_task  # The README's.
STUDIES["solve"] = Study(SOLVE, table)
