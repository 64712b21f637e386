"""RLtools' side: its C++ loop with MKL, stepping Gymnasium's own environment, with evaluation turned off."""

import os

import gymnasium
import numpy as np
import rltools

from benchmarks.race.worker import Runner
from benchmarks.race.workload import EPISODES, Workload


class RlTools(Runner):
    packages = ("rltools", "mkl")

    def __init__(self, workload: Workload) -> None:
        self.workload, settings = workload, workload.keywords
        os.environ["RL_TOOLS_FORCE_MKL"] = "1"  # Without MKL it is ten times slower.
        (width,) = set(settings["hidden"])
        self.library = rltools.SAC(
            self._environment,
            enable_evaluation=False,
            interface_name="race",
            GAMMA=settings["gamma"],
            ACTOR_BATCH_SIZE=settings["batch_size"],
            CRITIC_BATCH_SIZE=settings["batch_size"],
            ACTOR_HIDDEN_DIM=width,
            CRITIC_HIDDEN_DIM=width,
            N_WARMUP_STEPS=settings["warmup"],
            STEP_LIMIT=workload.steps,
            REPLAY_BUFFER_CAP=settings["capacity"],
            OPTIMIZER_ALPHA=settings["learning_rate"],
            ALPHA=1.0,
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
