"""The work that every library is given. Settings are named as jaxrl names them, and each runner translates.

The same on every side: Adam, two critics, a learned temperature that aims at an entropy of -1, Polyak 0.005,
GAE 0.95, a clip range of 0.2 and standardized advantages. Nobody normalizes, or evaluates while on the clock.

What no setting can match:
- rejax clips each element of the gradient and SBX each network's norm. rejax also clips PPO's value loss.
- rejax treats a time limit as termination, and samples replay without replacement at a cost that grows with the
  capacity. `sac-compiled` has the smallest that holds the run, which is the kindest to it, and `sac-compiled-100k`
  has one that a real run would use.
- rejax computes no metrics. The others do.
- A new SBX model compiles again, so its timed runs all start from seed 0's weights. Stable-Baselines3 builds its
  model on the clock, as jaxrl and rejax initialize theirs.
- Gymnasium's native vector environment spends a step on each reset. In `ppo-vector` those are on jaxrl's clock, but
  are not counted among its steps.
- RLtools steps the environment through `RescaleAction`, since it acts between -1 and 1.
- In `dqn-pixels` all have the network of Mnih et al., act at random 5% of the time, and copy the target every 250
  updates. All use the Huber loss. jaxrl and Stable-Baselines3 clip the gradient, and SBX does not.
- `rl.sweep` always ends with an evaluation, so in `ppo-16-seeds` one episode of each seed is on jaxrl's clock.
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
    "dqn": {"learning_rate": 1e-4, "gamma": 0.99, "num_envs": 4, "batch_size": 32, "warmup": 32, "updates": 1},
    "svgd": {"hidden": (128, 128), "batch_size": 128, "particles": 16},
}


# The greedy return that counts as solved, the steps between checks, and the steps after which a library gives up.
GOALS = {"sac": (-200, 1000, 20_000), "ppo": (475, 8192, 409_600)}


@dataclasses.dataclass(frozen=True)
class Workload:
    """One case of the race. Every library takes the same steps, so that their returns can be compared.

    Attributes:
        stepping: How jaxrl steps the task: "compiled", "gymnasium", or Gymnasium's native "vector" environment.
        peers: One that ends in `+flags` is given the XLA options that jaxrl compiles with on a CPU. Two are
            jaxrl itself: `twin` trains on the compiled twin of the task, and `python` steps it from Python.
        rollouts: How many are timed, chosen so that the fastest peer takes about 5 s on two CPU cores.
        capacity: The size of replay, if not just that of the run.
        precision: jaxrl's. The peers stay in float32.
        sizes: Settings in place of the algorithm's.
    """

    algorithm: str
    stepping: str
    peers: tuple[str, ...]
    rollouts: int
    capacity: int | None = None
    seeds: int = 1
    precision: str = "float32"
    sizes: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def env(self) -> str:
        tasks = {"sac": "Pendulum-v1", "ppo": "CartPole-v1", "dqn": "benchmarks.race.frames:Frames-v0"}
        return tasks.get(self.algorithm, "MultiGoal-v0")

    @property
    def settings(self) -> dict[str, Any]:
        replay = {"capacity": self.capacity or self.steps} if self.algorithm in ("sac", "dqn") else {}
        return SETTINGS[self.algorithm] | replay | self.sizes

    @property
    def rollout_steps(self) -> int:
        return SETTINGS[self.algorithm].get("num_envs", 1) * SETTINGS[self.algorithm].get("horizon", 1)

    @property
    def learning_steps(self) -> int:
        """The steps that count toward speed. A warm-up is on the clock, but has no updates and is not counted."""
        return self.seeds * self.rollouts * self.rollout_steps

    @property
    def steps(self) -> int:
        """Of each seed."""
        return self.rollouts * self.rollout_steps + SETTINGS[self.algorithm].get("warmup", 0)

    def scaled(self, scale: float) -> "Workload":
        return dataclasses.replace(self, rollouts=max(1, round(self.rollouts * scale)))


_SMALL = {"hidden": (64, 64), "batch_size": 100}
WORKLOADS = {
    "sac-compiled": Workload("sac", "compiled", ("rejax", "rejax+flags"), 1000),
    "sac-compiled-100k": Workload("sac", "compiled", ("rejax",), 1000, capacity=100_000),
    "sac-bfloat16": Workload("sac", "compiled", ("rejax",), 1000, precision="bfloat16"),
    "sac-gymnasium": Workload("sac", "gymnasium", ("sbx", "sbx+flags", "sb3"), 1000),
    "sac-small": Workload("sac", "gymnasium", ("twin", "python"), 5000, sizes=_SMALL),
    "sac-rltools": Workload("sac", "gymnasium", ("rltools",), 5000, sizes=_SMALL),
    "ppo-compiled": Workload("ppo", "compiled", ("rejax", "rejax+flags"), 300),
    "ppo-16-seeds": Workload("ppo", "compiled", ("rejax",), 32, seeds=16),
    "ppo-gymnasium": Workload("ppo", "gymnasium", ("sbx", "sb3", "python"), 32),
    "ppo-vector": Workload("ppo", "vector", ("sbx",), 32),
    "dqn-pixels": Workload("dqn", "gymnasium", ("sbx", "sb3"), 100),
    "svgd": Workload("svgd", "compiled", (), 1000),
}
OURS = ("jaxrl", "twin", "python")
FIRST_STEP = ("sac-compiled", "sac-small", "ppo-compiled")
SOLVED = ("sac-compiled", "sac-gymnasium", "ppo-compiled", "ppo-gymnasium")
