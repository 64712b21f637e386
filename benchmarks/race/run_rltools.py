"""RLtools' side: its C++ loop with MKL, stepping Gymnasium's own environment, with evaluation turned off."""

from typing import Any

import gymnasium
import numpy as np
import rltools

from benchmarks.race.worker import Runner
from benchmarks.race.workload import EPISODES, Workload


class RlTools(Runner):
    packages = ("rltools", "mkl")

    def __init__(self, workload: Workload) -> None:
        self.workload, settings = workload, workload.keywords
        build, own = {"sac": (rltools.SAC, _sac), "ppo": (rltools.PPO, _ppo)}[workload.agent]
        (width,) = set(settings["hidden"])
        self.library = build(
            self._environment,
            enable_evaluation=False,
            force_blas=True,  # It takes MKL where that is installed. With no BLAS it is ten times slower.
            interface_name="race",
            GAMMA=settings["gamma"],
            ACTOR_HIDDEN_DIM=width,
            CRITIC_HIDDEN_DIM=width,
            OPTIMIZER_ALPHA=settings["learning_rate"],
            **own(workload, settings),
        )

    def train(self, seed: int) -> None:
        self.state = self.library.State(seed)
        while not self.state.step():
            pass

    def mean_return(self) -> float:
        env, total = self._environment(), 0.0
        for episode in range(EPISODES):
            (obs, _), ended = env.reset(seed=episode), False
            while not ended:
                obs, reward, terminated, truncated, _ = env.step(self.state.action(obs))
                total, ended = total + float(reward), terminated or truncated
        return total / EPISODES

    def _environment(self) -> gymnasium.Env:
        """RLtools acts between -1 and 1."""
        return gymnasium.wrappers.RescaleAction(gymnasium.make(self.workload.task), np.float32(-1), np.float32(1))


def _sac(workload: Workload, settings: dict[str, Any]) -> dict[str, Any]:
    return {
        "ACTOR_BATCH_SIZE": settings["batch_size"],
        "CRITIC_BATCH_SIZE": settings["batch_size"],
        "N_WARMUP_STEPS": settings["warmup"],
        "STEP_LIMIT": workload.steps,
        "REPLAY_BUFFER_CAP": settings["capacity"],
        "ALPHA": 1.0,
    }


def _ppo(workload: Workload, settings: dict[str, Any]) -> dict[str, Any]:
    return {
        "ACTOR_ACTIVATION_FUNCTION": settings["activation"].upper(),
        "CRITIC_ACTIVATION_FUNCTION": settings["activation"].upper(),
        "N_ENVIRONMENTS": settings["num_envs"],
        "ON_POLICY_RUNNER_STEPS_PER_ENV": settings["horizon"],
        "N_EPOCHS": settings["epochs"],
        "BATCH_SIZE": workload.rollout_steps // settings["minibatches"],
        "ACTION_ENTROPY_COEFFICIENT": settings["entropy"],
        "INITIAL_ACTION_STD": settings["std"],
        "OPTIMIZER_EPSILON": 1e-4,  # That of jaxrl's ppo.
        "STEP_LIMIT": workload.rollouts - 1,  # Its loop stops only once it is past the limit.
    }
