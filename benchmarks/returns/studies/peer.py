"""The search for SBX's best settings. Each round of candidates was chosen after seeing the round before."""

from typing import Any

from benchmarks import pages
from benchmarks.returns.arm import Arm
from benchmarks.returns.tables import grid, mean
from benchmarks.study import Results, Study

TUNED_ON = ("HalfCheetah-v5", "Hopper-v5")


def sbx(
    agent: str = "sac",
    *,
    envs: int = 8,
    updates: int = 4,
    batch: int = 128,
    width: int = 128,
    critic_width: int = 0,
    rate: float = 1e-3,
    tau: float = 0.02,
    delay: int = 2,
    n_steps: int = 1,
    layer_norm: bool = False,
    normalize: bool = False,
) -> Arm:
    """It takes `updates` after every 4 steps of `envs` environments, since each call to train has a fixed cost.

    SBX's DroQ is its SAC with dropout and LayerNorm.
    """
    networks: dict[str, Any] = {"net_arch": {"pi": [width] * 2, "qf": [critic_width or width] * 2}}
    networks |= {"layer_norm": layer_norm} | ({"dropout_rate": 0.01, "layer_norm": True} if agent == "droq" else {})
    keywords = {"train_freq": 4, "gradient_steps": updates, "batch_size": batch, "learning_rate": rate}
    keywords |= {"policy_delay": delay, "n_steps": n_steps, "learning_starts": 5000, "ent_coef": "auto_0.1"}
    keywords |= {"policy_kwargs": networks} | ({} if agent == "crossq" else {"tau": tau})
    env = {"n_envs": envs, "normalize": normalize}
    return Arm("", "sac" if agent == "droq" else agent, "", None, keywords, library="sbx", env=env)


def trials(seconds: int, *candidates: dict[str, Any]) -> list[Arm]:
    arms = []
    for candidate in candidates:
        label = " ".join([f"{seconds}s", *(f"{name}={x}" for name, x in candidate.items())])
        fields = {"label": f"`{label}`", "seconds": seconds, "every": 1, "episodes": 8, "seeds": [100]}
        arms += [sbx(**candidate).replace(task=task, **fields) for task in TUNED_ON]
    return arms


def table(results: Results) -> str:
    return pages.table(*grid(results, "trial", lambda _, x: f"{mean(x):,.0f} at {mean(x, 'steps') / 1000:.0f}k steps"))


LEADER = {"n_steps": 3, "normalize": True}
CROSSQ = LEADER | {"agent": "crossq", "delay": 3}
TRIALS = trials(
    70,
    {},
    {"envs": 4},
    {"envs": 16, "batch": 256},
    {"width": 256},
    {"layer_norm": True, "rate": 2e-3},
    {"agent": "droq", "envs": 4, "delay": 4},
    {"agent": "crossq", "critic_width": 256, "delay": 3},
    LEADER,
    LEADER | {"layer_norm": True, "rate": 2e-3},
    LEADER | {"tau": 0.05},
    LEADER | {"envs": 4, "batch": 64},
    LEADER | {"critic_width": 256, "envs": 4, "layer_norm": True},
    CROSSQ,
    LEADER | {"agent": "crossq", "critic_width": 256, "delay": 3, "rate": 2e-3},
    LEADER | {"agent": "droq", "rate": 2e-3},
    LEADER | {"n_steps": 2},
    CROSSQ | {"n_steps": 1},
    CROSSQ | {"n_steps": 2, "normalize": False},
    CROSSQ | {"envs": 4},
    CROSSQ | {"envs": 16, "batch": 256},
    CROSSQ | {"rate": 5e-4, "delay": 2},
    LEADER | {"width": 64, "critic_width": 128},
    LEADER | {"n_steps": 5},
    LEADER | {"rate": 2e-3},
)
FINALS = trials(300, LEADER, CROSSQ)
"""The best SAC, and the CrossQ that was best after two rounds, for as long as the race lasts."""
BEST = sbx(**LEADER)
STUDIES = {"tuning-sbx": Study(TRIALS + FINALS, table)}
