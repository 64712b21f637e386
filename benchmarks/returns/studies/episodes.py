"""Hindsight, memory with replay and demonstrations, each beside its ablation. No preset applies."""

from collections.abc import Callable
from typing import Any

from benchmarks.returns.arm import Arm
from benchmarks.returns.tables import WHAT, by_seed
from benchmarks.study import Study


def study(arms: list[Arm], figure: Callable[[dict[str, Any]], float] = lambda x: x["return"]) -> Study:
    def text(arm: Arm, figures: dict[str, Any]) -> str:
        if not figures.get("solved", True):
            return f"over {arm.steps:,}"
        return f"{x:,.0f}" if abs(x := figure(figures)) >= 100 else f"{x:.2f}"

    return Study(arms, by_seed({arms[0].task: WHAT["agent"]}, text))


def beside(agent: str, task: str, steps: int, added: dict[str, Any], **shared: Any) -> list[Arm]:
    """An agent with some keywords, and without them."""
    label = ", ".join(f"{name}={x!r}".replace("'", '"') for name, x in added.items())
    without = Arm(f"`{agent}`", agent, task, steps, shared)
    return [without.replace(label=f"`{agent}`, `{label}`", keywords=shared | added), without]


def hindsight(agent: str, task: str, steps: int, success: str, **shared: Any) -> Study:
    return study(beside(agent, task, steps, {"hindsight": 4}, **shared), lambda figures: figures["info"][success])


def shown(agent: str, task: str, steps: int, mark: float, data: str, **shared: Any) -> Study:
    """The steps to the mark with demonstrations and without."""
    none = Arm("no data", agent, task, steps, shared, mark=mark, every=1000, looks=100)
    given = none.replace(label="`data_fraction=0.5`", keywords=shared | {"data_fraction": 0.5}, data=data)
    return study([given, none], lambda figures: figures["steps"])


LSTM = {"recurrent": "lstm"}
STUDIES = {
    "point-maze": hindsight("sac", "PointMaze_Medium-v3", 160_000, "success", num_envs=4, updates=1),
    "bits": hindsight("dqn", "jaxrl/BitFlip-v0", 100_000, "is_success", gamma=0.9, learning_rate=1e-3),
    "pendulum": study(beside("sac", "HiddenVelocity", 20_000, LSTM, updates=1)),
    "t-maze-dqn": study(beside("dqn", "jaxrl/TMaze-v0", 60_000, LSTM)),
    "car": shown("sac", "jaxrl/MountainCarContinuous-v0", 60_000, 90, "car_demonstrations", updates=1),
    "rooms": shown("dqn", "jaxrl/Maze-v0", 200_000, 1, "maze_demonstrations"),
}
