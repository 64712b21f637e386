"""What is trained. An arm has its agent's defaults but for the study's keywords and its own."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from benchmarks.episodes import tasks


class Arm(NamedTuple):
    agent: str
    keywords: Mapping[str, Any]
    data: Callable[[], Any] | None = None


class Study(NamedTuple):
    """Arms on one task.

    Attributes:
        env: What `make` is given.
        steps: The length of a run.
        figure: "return", or the name of a number in an episode's last `info`; or "steps", until the return is `mark`.
    """

    env: Any
    steps: int
    arms: dict[str, Arm]
    figure: str = "return"
    mark: float = 0.0


def beside(agent: str, added: dict[str, Any], **shared: Any) -> dict[str, Arm]:
    """An agent with some keywords, and without them."""
    shown = ", ".join(f"{name}={x!r}".replace("'", '"') for name, x in added.items())
    return {f"`{agent}`, `{shown}`": Arm(agent, shared | added), f"`{agent}`": Arm(agent, shared)}


HINDSIGHT, LSTM, SMALL = {"hindsight": 4}, {"recurrent": "lstm"}, {"capacity": 4000}
STUDIES = {
    "reach": Study("FetchReach-v4", 20_000, beside("sac", HINDSIGHT, gamma=0.95, updates=1), "is_success"),
    "u-maze": Study("PointMaze_UMaze-v3", 30_000, beside("sac", HINDSIGHT, gamma=0.98, updates=1), "success"),
    "bits": Study("jaxrl/BitFlip-v0", 100_000, beside("dqn", HINDSIGHT, gamma=0.9, learning_rate=1e-3), "is_success"),
    "pendulum": Study(tasks.HiddenVelocity, 20_000, beside("sac", LSTM, updates=1)),
    "t-maze": Study("jaxrl/TMaze-v0", 60_000, beside("dqn", LSTM)),
    "demonstrations": Study(
        "jaxrl/Maze-v0",
        200_000,
        {
            "`data_fraction=0.5`": Arm("dqn", {"data_fraction": 0.5}, tasks.maze_demonstrations),
            "`data_fraction=0.5, capacity=4000`": Arm("dqn", SMALL | {"data_fraction": 0.5}, tasks.maze_demonstrations),
            "data that is overwritten, `capacity=4000`": Arm("dqn", SMALL, tasks.maze_demonstrations),
            "no data": Arm("dqn", {}),
        },
        "steps",
        mark=1.0,
    ),
    "modes": Study(
        tasks.Pillars, 3000, {f"`{x}`": Arm(x, {}, tasks.two_ways_and_a_poor_one) for x in ("fql", "rebrac", "bc")}
    ),
}
