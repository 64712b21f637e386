"""Stable-Baselines3's side."""

import dataclasses
from typing import Any

import stable_baselines3
import torch

from benchmarks.race.baselines import Baseline, build
from benchmarks.race.worker import serve

ACTIVATIONS = {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh}


class Sb3(Baseline):
    def new_model(self, seed: int) -> Any:
        return build(
            stable_baselines3, ACTIVATIONS[self.workload.settings.get("activation", "relu")], self.workload, seed
        )

    def warm_up(self) -> None:
        self.new_model(0).learn(dataclasses.replace(self.workload, rollouts=3).steps)

    def train(self, seed: int) -> None:
        self.model = self.new_model(seed).learn(self.workload.steps)


if __name__ == "__main__":
    serve(Sb3, "stable-baselines3", "torch")
