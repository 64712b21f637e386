"""The ids of the compiled tasks, known to Gymnasium without importing JAX."""

from typing import NamedTuple

import gymnasium


class Task(NamedTuple):
    """Where a task's class is, and its time limit unless that depends on the task's arguments."""

    entry_point: str
    time_limit: int | None


TASKS = {
    "jaxrl/Acrobot-v1": Task("jaxrl.envs.tasks.acrobot:Acrobot", 500),
    "jaxrl/BitFlip-v0": Task("jaxrl.envs.tasks.bit_flip:BitFlip", None),
    "jaxrl/CartPole-v1": Task("jaxrl.envs.tasks.cartpole:CartPole", 500),
    "jaxrl/Catch-v0": Task("jaxrl.envs.tasks.catch:Catch", None),
    "jaxrl/Maze-v0": Task("jaxrl.envs.tasks.maze:Maze", 100),
    "jaxrl/Mimic-v0": Task("jaxrl.envs.tasks.mimic:Mimic", 200),
    "jaxrl/MountainCar-v0": Task("jaxrl.envs.tasks.mountain_car:MountainCar", 200),
    "jaxrl/MountainCarContinuous-v0": Task("jaxrl.envs.tasks.mountain_car_continuous:MountainCarContinuous", 999),
    "jaxrl/MultiGoal-v0": Task("jaxrl.envs.tasks.multi_goal:MultiGoal", 30),
    "jaxrl/Pendulum-v1": Task("jaxrl.envs.tasks.pendulum:Pendulum", 200),
    "jaxrl/TMaze-v0": Task("jaxrl.envs.tasks.t_maze:TMaze", None),
}
_ORIGINALS = ("Acrobot-v1", "CartPole-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1")


def original_of(name: str) -> str | None:
    """The id of the Gymnasium environment that a compiled task is the twin of, if there is one."""
    return original if (original := name.removeprefix("jaxrl/")) in _ORIGINALS else None


def register() -> None:
    """Lets `gymnasium.make` build every compiled task. Calling it again does nothing."""
    for name, task in TASKS.items():
        if name not in gymnasium.registry:
            gymnasium.register(
                name, "jaxrl.envs.to_gymnasium:from_id", max_episode_steps=task.time_limit, kwargs={"task": name}
            )
