"""Stable-Baselines3's side."""

from typing import Any

import stable_baselines3
import torch

from benchmarks.race.baselines import Baseline, build

ACTIVATIONS = {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh}


class Sb3(Baseline):
    packages = ("stable-baselines3", "torch")

    def new_model(self, seed: int) -> Any:
        return build(
            stable_baselines3, ACTIVATIONS[self.workload.keywords.get("activation", "relu")], self.workload, seed
        )

    def warm_up(self) -> None:
        self.new_model(0).learn(self.workload.with_rollouts(3).steps)

    def train(self, seed: int) -> None:
        self.model = self.new_model(seed).learn(self.workload.steps)
