"""The work that every library is given. Settings are named as jaxrl names them, and each runner translates.

Left at defaults that agree: Adam, two critics, a learned temperature that aims at an entropy of -1, Polyak 0.005,
GAE 0.95, a clip range of 0.2 and standardized advantages. Nobody normalizes, or evaluates while on the clock.

What no setting can match:
- rejax clips each element of the gradient and SBX each network's norm. rejax also clips PPO's value loss.
- rejax treats a time limit as termination, and samples replay without replacement at a cost that grows with the
  capacity. `sac-compiled` has the smallest that holds the run, which is the kindest to it, and `sac-compiled-100k`
  has one that a real run would use.
- rejax computes no metrics. jaxrl and SBX do.
"""

import dataclasses
from typing import Any

EPISODES = 20

SETTINGS: dict[str, dict[str, Any]] = {
    "sac": {
        "hidden": (256, 256),
        "activation": "relu",
        "learning_rate": 3e-4,
        "gamma": 0.99,
        "num_envs": 1,
        "batch_size": 256,
        "warmup": 256,
        "updates": 1,
    },
    "ppo": {
        "hidden": (64, 64),
        "activation": "tanh",
        "learning_rate": 3e-4,
        "gamma": 0.99,
        "num_envs": 16,
        "horizon": 128,
        "epochs": 4,
        "minibatches": 4,
        "max_grad_norm": 0.5,
        "entropy": 0.01,
    },
}


@dataclasses.dataclass(frozen=True)
class Workload:
    """One case of the race. Both sides take the same steps, so that their returns can be compared.

    Attributes:
        rollouts: How many are timed, chosen so that the peer takes about 5 s on two CPU cores.
        capacity: The size of replay, if not just that of the run.
    """

    algorithm: str
    env: str
    compiled: bool
    peer: str
    rollouts: int
    capacity: int | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return SETTINGS[self.algorithm] | ({"capacity": self.capacity or self.steps} if self.algorithm == "sac" else {})

    @property
    def learning_steps(self) -> int:
        """The steps that count toward speed. SAC's warm-up is on the clock, but has no updates and is not counted."""
        settings = SETTINGS[self.algorithm]
        return self.rollouts * settings["num_envs"] * settings.get("horizon", 1)

    @property
    def steps(self) -> int:
        return self.learning_steps + SETTINGS[self.algorithm].get("warmup", 0)

    def scaled(self, scale: float) -> "Workload":
        return dataclasses.replace(self, rollouts=max(2, round(self.rollouts * scale)))


WORKLOADS = {
    "sac-compiled": Workload("sac", "Pendulum-v1", compiled=True, peer="rejax", rollouts=1000),
    "sac-compiled-100k": Workload("sac", "Pendulum-v1", compiled=True, peer="rejax", rollouts=1000, capacity=100_000),
    "ppo-compiled": Workload("ppo", "CartPole-v1", compiled=True, peer="rejax", rollouts=500),
    "sac-gymnasium": Workload("sac", "Pendulum-v1", compiled=False, peer="sbx", rollouts=1000),
    "ppo-gymnasium": Workload("ppo", "CartPole-v1", compiled=False, peer="sbx", rollouts=48),
}
