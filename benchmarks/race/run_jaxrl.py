"""jaxrl's side: the public `rl.train`, with its metrics and its check for NaN."""

import jax
import numpy as np

import jaxrl as rl
from benchmarks.race.worker import serve
from benchmarks.race.workloads import EPISODES, Workload


class Jaxrl:
    def __init__(self, workload: Workload) -> None:
        self.steps = workload.steps
        self.env = rl.make(f"jaxrl/{workload.env}" if workload.compiled else workload.env)
        self.agent = getattr(rl.agents, workload.algorithm)(self.env, normalize=False, **workload.settings)

    def warm_up(self) -> None:
        self.train(0)

    def train(self, seed: int) -> None:
        self.run = rl.train(self.agent, self.env, steps=self.steps, seed=seed, progress=False)
        jax.block_until_ready(self.run.state)

    def mean_return(self) -> float:
        return np.mean(rl.evaluate(self.run.policy, self.env, episodes=EPISODES, seed=1).returns)


if __name__ == "__main__":
    serve(Jaxrl, "jaxrl", "dm-haiku", "optax")
