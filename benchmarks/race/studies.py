"""The workloads of the race. Against a peer, each side takes the same steps, so that their returns can be compared.

The same on every side: Adam, two critics, a learned temperature that aims at an entropy of -1, Polyak 0.005,
GAE 0.95, a clip range of 0.2 and standardized advantages. Nobody normalizes, or evaluates while on the clock.

What no setting can match:
- rejax clips each element of the gradient and SBX each network's norm. rejax also clips PPO's value loss.
- rejax treats a time limit as termination, and samples replay without replacement at a cost that grows with the
  capacity. `sac-compiled` has the smallest that holds the run, which is the kindest to it, and `sac-compiled-100k`
  has one that a real run would use.
- rejax computes no metrics. SBX, Stable-Baselines3 and jaxrl do.
- A new SBX model compiles again, so its timed runs all start from seed 0's weights. Stable-Baselines3 builds its
  model on the clock, as jaxrl and rejax initialize theirs.
- Gymnasium's native vector environment spends a step on each reset. In `ppo-vector` those are on jaxrl's clock, but
  are not counted among its steps.
- RLtools steps the environment through `RescaleAction`, since it acts between -1 and 1. It keeps its wheel's one
  thread of MKL, and computes no metrics but the critic's loss.
- RLtools' PPO has only continuous actions and cannot clip gradients, so `ppo-rltools` is on Pendulum, where neither
  side clips them. Both have RLtools' default of ReLU, and a discount and rate with which they learn that task.
  RLtools standardizes advantages in each minibatch and jaxrl in each rollout. At a time limit it sets the TD error
  to 0, where jaxrl takes the value of the last observation. Its policy and critic share one count of Adam's
  steps, and each side initializes its weights in its own way.
- In `dqn-pixels` all have the network of Mnih et al., act at random 5% of the time, and copy the target every 250
  updates. All use the Huber loss. jaxrl and Stable-Baselines3 clip the gradient, and SBX does not.
- `rl.sweep` always ends with an evaluation, so in `ppo-16-seeds` one episode of each seed is on jaxrl's clock.
"""

from typing import Any

from benchmarks.race import tables
from benchmarks.race.workload import Workload
from benchmarks.study import Study

TASKS = {"sac": "Pendulum-v1", "ppo": "CartPole-v1", "dqn": "benchmarks.race.frames:Frames-v0"}
SAC = {"hidden": (256, 256), "activation": "relu", "learning_rate": 3e-4, "num_envs": 1, "batch_size": 256}
SAC |= {"warmup": 256, "updates": 1, "layer_norm": False, "alpha": 1.0, "tau": 0.005, "n_step": 1}
PPO = {"hidden": (64, 64), "activation": "tanh", "learning_rate": 3e-4, "num_envs": 16, "horizon": 128, "epochs": 4}
PPO |= {"minibatches": 4, "max_grad_norm": 0.5, "entropy": 0.01}
DQN = {"hidden": (), "learning_rate": 1e-4, "num_envs": 4, "batch_size": 32, "warmup": 32, "updates": 1, "huber": 1}
DQN |= {"double": False, "dueling": False, "tau": 1, "target_period": 250, "exploration": 0.05, "exploration_steps": 0}
KEYWORDS = {"sac": SAC, "ppo": PPO, "dqn": DQN}
SMALL = {"hidden": (64, 64), "batch_size": 100}
CONTINUOUS = {"activation": "relu", "gamma": 0.9, "learning_rate": 1e-3, "std": 1.0, "max_grad_norm": None}
PLAIN = {tables.PLAIN: {"kernels": False}}
RUNNERS = {"rejax": "run_rejax:Rejax", "sbx": "run_sbx:Sbx", "sb3": "run_sb3:Sb3", "rltools": "run_rltools:RlTools"}


def matched(label: str, rollouts: int, rivals: str, task: str | None = None, **keywords: Any) -> Workload:
    """The rollouts are chosen so that the fastest peer takes about 5 s on two CPU cores. Replay just holds them.

    Two rivals are jaxrl itself: `twin` trains on the compiled twin of the task, and `python` steps it from Python.
    Against rejax, jaxrl trains on the twin too.
    """
    agent = label.partition("-")[0]
    task, keywords = task or TASKS[agent], KEYWORDS[agent] | {"gamma": 0.99, "normalize": False} | keywords
    sides = {"twin": {"task": f"jaxrl/{task}"}, "python": {"env": {"same_thread": True}}}
    for peer, runner in RUNNERS.items():
        sides[peer] = {"library": peer, "runner": runner, "task": task}
        sides[f"{peer}+flags"] = sides[peer] | {"our_flags": True}
    task, chosen = f"jaxrl/{task}" if "rejax" in rivals else task, {name: sides[name] for name in rivals.split()}
    work = Workload(f"`{label}`", agent, task, 0, keywords, rivals=chosen).with_rollouts(rollouts)
    return work if agent == "ppo" else work.replace(keywords={"capacity": work.steps} | keywords)


def first_step(label: str, rivals: str, **keywords: Any) -> Workload:
    work = matched(label, 1, rivals, **keywords)
    return work.replace(clock="first-step", rounds=3, rivals=PLAIN | work.rivals)


def on_gpu(label: str, rollouts: int, **keywords: Any) -> Workload:
    work = matched(label, rollouts, "rejax rejax+flags", **keywords)
    return work.replace(rounds=3, rivals=work.rivals | {tables.AUTOTUNED: {"repeatable": False}})


def solved(label: str, rivals: str, goal: float, every: int, steps: int, **keywords: Any) -> Workload:
    return matched(label, 1, rivals, **keywords).replace(clock="solved", rounds=3, goal=(goal, every), steps=steps)


def overlap(label: str, task: str, **env: Any) -> Workload:
    plain = {"options": {"reports": 6}}
    rivals = {"a worker": plain, "no worker": plain | {"env": env}}
    fields = {"env": env | {"workers": 1}, "options": {"reports": 6, "overlap": True}, "rivals": rivals}
    return Workload(label, "sac", task, 600, {"warmup": 50}, runner="run_steady:Steady", **fields)


def episode_length(length: int) -> Workload:
    fields = {"env": {"max_episode_steps": length}, "rivals": {"`ppo`": {"agent": "ppo"}}}
    return Workload(str(length), "ppo_kl", "jaxrl/Pendulum-v1", 40_960, runner="run_steady:Steady", **fields)


def growth() -> Workload:
    small = {"hidden": (16,), "batch_size": 32, "capacity": 10**5, "warmup": 0, "layer_norm": False, "updates": 1}
    larger = {"keywords": small | {"capacity": 10**6}}
    fields = {"rivals": {"larger": larger, "longer": larger | {"steps": 100_000}}, "rounds": 3}
    return Workload("`sac`", "sac", "WidePendulum", 10_000, small, runner="run_steady:Saved", **fields)


def convolutions(side: int, batch_size: int, updates: int) -> Workload:
    keywords = {"num_envs": 4, "batch_size": batch_size, "capacity": 10_000, "warmup": 0}
    rivals = {"plain": {"runner": "run_steady:PlainGradient"}, "arranged": {"runner": "run_steady:Gradient"}}
    fields = {"env": {"side": side}, "runner": "run_steady:Steady", "rivals": rivals, "rounds": 11}
    return Workload(f"{side}x{side}x4", "dqn", "Flicker", 0, keywords, **fields).with_rollouts(2 * updates)


SVGD = {"hidden": (128, 128), "batch_size": 128, "particles": 16}
SPEED = [
    matched("sac-gymnasium", 1000, "sbx sbx+flags sb3"),
    matched("sac-small", 5000, "twin python", **SMALL),
    matched("ppo-gymnasium", 32, "sbx sb3 python"),
    matched("ppo-vector", 32, "sbx").replace(runner="run_jaxrl:Vector"),
    matched("sac-compiled", 1000, "rejax rejax+flags"),
    matched("sac-compiled-100k", 1000, "rejax", capacity=100_000),
    matched("sac-bfloat16", 1000, "rejax", precision="bfloat16"),
    matched("sac-rltools", 5000, "rltools", **SMALL),
    matched("ppo-compiled", 300, "rejax rejax+flags"),
    matched("ppo-rltools", 200, "rltools", "Pendulum-v1", **CONTINUOUS),
    matched("ppo-16-seeds", 32, "rejax").replace(runner="run_jaxrl:Sweep", seeds=16),
    matched("dqn-pixels", 100, "sbx sb3"),
    Workload("`svgd`", "", "jaxrl/MultiGoal-v0", 1000, SVGD, runner="run_jaxrl:Svgd"),
]
SPEED = [x.replace(rivals=x.rivals | PLAIN) for x in SPEED]
GPU = [
    on_gpu("sac-compiled", 10_000),
    on_gpu("sac-256-envs", 3000, num_envs=256, batch_size=4096, warmup=5120, capacity=102_400),
    on_gpu("ppo-1024-envs", 150, num_envs=1024),
    on_gpu("ppo-16-seeds", 200).replace(runner="run_jaxrl:Sweep", seeds=16),
]
FIRST_STEP = [
    first_step("sac-compiled", "rejax"),
    first_step("sac-small", "twin python", **SMALL),
    first_step("ppo-compiled", "rejax"),
]
SOLVED = [
    solved("sac-compiled", "rejax", -200, 1000, 20_000, capacity=20_000),
    solved("sac-gymnasium", "sbx sb3", -200, 1000, 20_000, capacity=20_000),
    solved("ppo-compiled", "rejax", 475, 8192, 409_600),
    solved("ppo-gymnasium", "sbx sb3", 475, 8192, 409_600),
]
OVERLAP = [
    overlap("HalfCheetah-v5", "HalfCheetah-v5"),
    overlap("Pendulum-v1, slowed to 2 ms", "Pendulum-v1", wrappers=["benchmarks.tasks:Busy"]),
]
STUDIES = {
    "speed": Study(SPEED, tables.SPEED, {"race.png": tables.chart}),
    "gpu": Study(GPU, tables.GPU),
    "first-step": Study(FIRST_STEP, tables.FIRST_STEP),
    "solved": Study(SOLVED, tables.SOLVED),
    "overlap": Study(OVERLAP, tables.OVERLAP),
    "episode-length": Study([episode_length(length) for length in (1, 20, 200)], tables.EPISODE_LENGTH),
    "growth": Study([growth()], tables.GROWTH),
    "convolutions": Study([convolutions(10, 128, 40), convolutions(84, 32, 4)], tables.CONVOLUTIONS),
}
