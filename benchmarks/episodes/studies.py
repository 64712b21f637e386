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
    label = ", ".join(f"{name}={x!r}".replace("'", '"') for name, x in added.items())
    return {f"`{agent}`, `{label}`": Arm(agent, shared | added), f"`{agent}`": Arm(agent, shared)}


def shown(agent: str, data: Callable[[], Any], **shared: Any) -> dict[str, Arm]:
    """An agent with demonstrations that stay, with ones that do not, and with none."""
    half, small = {"data_fraction": 0.5}, {"capacity": 4000}
    return {
        "`data_fraction=0.5`": Arm(agent, shared | half, data),
        "`data_fraction=0.5, capacity=4000`": Arm(agent, shared | small | half, data),
        "data that is overwritten, `capacity=4000`": Arm(agent, shared | small, data),
        "no data": Arm(agent, shared),
    }


HINDSIGHT, LSTM = {"hindsight": 4}, {"recurrent": "lstm"}
STUDIES = {
    "reach": Study("FetchReach-v4", 20_000, beside("sac", HINDSIGHT, gamma=0.95, updates=1), "is_success"),
    "point-maze": Study("PointMaze_Medium-v3", 160_000, beside("sac", HINDSIGHT, num_envs=4, updates=1), "success"),
    "bits": Study("jaxrl/BitFlip-v0", 100_000, beside("dqn", HINDSIGHT, gamma=0.9, learning_rate=1e-3), "is_success"),
    "pendulum": Study(tasks.HiddenVelocity, 20_000, beside("sac", LSTM, updates=1)),
    "t-maze": Study("jaxrl/TMaze-v0", 60_000, beside("dqn", LSTM)),
    "car": Study(
        "jaxrl/MountainCarContinuous-v0", 60_000, shown("sac", tasks.car_demonstrations, updates=1), "steps", 90
    ),
    "rooms": Study("jaxrl/Maze-v0", 200_000, shown("dqn", tasks.maze_demonstrations), "steps", 1),
    "modes": Study(
        tasks.Pillars, 3000, {f"`{x}`": Arm(x, {}, tasks.two_ways_and_a_poor_one) for x in ("fql", "rebrac", "bc")}
    ),
}
