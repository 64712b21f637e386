"""Every offline agent on data that follows D4RL's recipe for maze2d, beside CORL's scores on the released data."""

from typing import Any

from benchmarks import pages
from benchmarks.returns.arm import Arm
from benchmarks.returns.maze2d import Medium, UMaze
from benchmarks.returns.tables import each, labels_of, seeds
from benchmarks.study import Results, Study

MAZES = {"umaze": UMaze(), "medium": Medium()}
TASKS = {name: f"benchmarks.returns.maze2d:{type(env).__name__}" for name, env in MAZES.items()}
DATA, STEPS = "benchmarks.returns.maze2d_data", 40_000

# CORL makes a million updates of networks that are 256 wide. To get as far in fewer, the rates here are higher.
SMALL = {"hidden": (64, 64), "learning_rate": 1e-3, "decay_steps": STEPS}
TD = SMALL | {"tau": 0.05}
REBRAC = TD | {"hidden": (64, 64, 64), "cloning": 0.003, "critic_penalty": 0.001}  # CORL's depth and penalties.


def on_each_maze(arm: Arm, published: tuple[str, ...]) -> list[Arm]:
    return [
        arm.replace(task=TASKS[name], data=f"{DATA}:{name}" if arm.agent else None, shown={"published": theirs})
        for name, theirs in zip(MAZES, published or ("", ""), strict=True)
    ]


def trained(agent: str, keywords: dict[str, Any], *published: str) -> list[Arm]:
    """`published` is from the table of last scores in the README of github.com/corl-team/CORL."""
    return on_each_maze(Arm(f"`{agent}`", agent, "", STEPS, keywords, episodes=300), published)


def scripted(label: str, policy: str, *published: str) -> list[Arm]:
    arm = Arm(label, "", "", None, {"policy": policy}, trial=f"{DATA}:scripted", episodes=3000, seeds=[0])
    return on_each_maze(arm, published)


def table(results: Results) -> str:
    """D4RL's normalized scores."""
    arms = {(arm.label, arm.task): arm for arm in results}

    def cells(label: str, maze: str) -> list[str]:
        arm, normalized = arms[label, TASKS[maze]], MAZES[maze].normalized
        scores = list(map(normalized, each(results[arm])))
        ours = f"{scores[0]:z.0f}" if scores and not arm.agent else seeds(scores, ".0f")
        return [ours or "not run", arm.shown["published"]]

    mazes = [name for name, task in TASKS.items() if any(arm.task == task for arm in results)]
    rows = [[label, *(cell for maze in mazes for cell in cells(label, maze))] for label in labels_of(results)]
    return pages.table(["maze2d", *(word for maze in mazes for word in (maze, "published"))], rows)


ARMS = [
    *trained("fql", TD),
    *trained("rebrac", REBRAC, "107 ± 22", "105 ± 32"),
    *trained("iql", TD, "42 ± 1", "35 ± 3"),
    *trained("td3_bc", TD, "29 ± 12", "59 ± 36"),
    *trained("offline_awr", SMALL),
    *trained("bc", SMALL, "0 ± 9", "1 ± 3"),
    *scripted("zero actions", "zero"),
    *scripted("uniform actions", "uniform", "0", "0"),
    *scripted("steering straight at the goal", "straight", "100", "100"),
    *scripted("following waypoints", "waypoints"),
]
STUDIES = {"maze2d": Study(ARMS, table)}
