"""The suites that are stepped on the host. Each is played in a bare Python loop, with actions drawn in advance."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from benchmarks.suites.task import COPIES, Task

ZOO = "[RL Zoo](https://github.com/DLR-RM/rl-baselines3-zoo/blob/master/benchmark.md)"
Player = Callable[[], int]


def player(space: gymnasium.Space, step: Callable[[Any], Any]) -> Player:
    """For a `step` that is given an action for each copy."""
    batches = [np.array([space.sample() for _ in range(COPIES)]) for _ in range(8)]

    def play() -> int:
        for actions in batches:
            step(actions)
        return len(batches) * COPIES

    return play


def registered(name: str, **kwargs: Any) -> Player:
    envs = [gymnasium.make(name, disable_env_checker=True, **kwargs) for _ in range(COPIES)]
    for env in envs:
        env.reset()

    def step(actions: np.ndarray) -> None:
        for env, action in zip(envs, actions, strict=True):
            if any(env.step(action)[2:4]):
                env.reset()

    return player(envs[0].action_space, step)


def control() -> Player:
    from dm_control import suite

    envs = [suite.load("cheetah", "run") for _ in range(COPIES)]  # Each resets itself on the step after its last.
    space = gymnasium.spaces.Box(-1, 1, envs[0].action_spec().shape, np.float64)
    return player(space, lambda actions: [env.step(action) for env, action in zip(envs, actions, strict=True)])


def pool(name: str) -> Player:
    import envpool

    envs = envpool.make_gymnasium(name, num_envs=COPIES)
    envs.reset()
    return player(envs.action_space, envs.step)


TASKS = [
    Task(
        "dm_control/cheetah-run",
        control,
        "sac",
        "--action-repeat 2 --hidden 64,64 --batch-size 128 --steps 50k",
        "178 for the SAC baseline of [SimbaV2](https://github.com/dojeon-ai/SimbaV2), at the same 100k simulator steps",
    ),
    Task(
        "ALE/Boxing-v5",
        lambda: registered("ale_py:ALE/Boxing-v5", obs_type="ram"),
        "ppo",
        "--env-arg obs_type=ram --steps 200k",
        keywords={"obs_type": "ram"},
        episodes=20,
    ),
    Task("envpool/CartPole-v1", lambda: pool("CartPole-v1"), "ppo", "--steps 100k", f"500 for PPO at 100k in {ZOO}"),
    Task(
        "envpool/HalfCheetah-v4",
        lambda: pool("HalfCheetah-v4"),
        "ppo",
        "--steps 200k",
        f"5,819 for PPO at 1M on v3 in {ZOO}",
    ),
    Task("MiniGrid-DoorKey-5x5-v0", lambda: registered("minigrid:MiniGrid-DoorKey-5x5-v0"), "ppo", "--steps 100k"),
    Task(
        "FetchReach-v4",
        lambda: registered("gymnasium_robotics:FetchReach-v4"),
        "sac",
        "--hidden 64,64 --batch-size 128 --gamma 0.95 --steps 20k",
        f"-1.66 for TQC with hindsight at 20k on v1 in {ZOO}",
    ),
]
