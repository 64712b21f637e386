"""What is trained. No preset applies, so an entry has its agent's defaults but for its `keywords`."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

NONE: Mapping[str, Any] = MappingProxyType({})


class Entry(NamedTuple):
    """An agent: a recipe's name or `module:name`, or one of the peer's algorithms."""

    agent: str
    keywords: Mapping[str, Any] = NONE
    library: str = "jaxrl"


class Study(NamedTuple):
    """Every entry on every task and seed.

    Attributes:
        steps: Ends a run.
        seconds: Ends a run.
        marks: For a task, the greedy return that ends a run.
        every: The steps between looks at the clock and at the mark.
        env: What else `make` is given.
    """

    entries: dict[str, Entry]
    tasks: Sequence[str]
    seeds: Sequence[int] = range(3)
    steps: int | None = None
    seconds: float | None = None
    marks: Mapping[str, float] = NONE
    every: int = 500
    env: Mapping[str, Any] = NONE


SAC_AT_A_MILLION = {
    "HalfCheetah-v5": 11_321,
    "Hopper-v5": 2_787,
    "Walker2d-v5": 4_536,
    "Ant-v5": 5_734,
    "Humanoid-v5": 4_826,
}
"""The SAC baseline in SimbaV2's result files, on the v4 tasks. A return is divided by it before tasks are pooled."""

OURS = {"`categorical_sac`": Entry("categorical_sac")}
PLAIN = "no unit norm and no LayerNorm"
ABLATIONS = {
    "the squared loss": Entry("benchmarks.evidence.ablations:squared"),
    "no unit norm": Entry("categorical_sac", {"unit_norm": False}),
    PLAIN: Entry("categorical_sac", {"unit_norm": False, "layer_norm": False}),
    "critics of 128x128": Entry("categorical_sac", {"hidden": (128, 128)}),
}
PQN_MINATAR = {
    "hidden": (128,),
    "activation": "relu",
    "normalize": False,
    "decay_steps": 10**7,
    "num_envs": 128,
    "horizon": 32,
    "epochs": 2,
    "minibatches": 32,
    "learning_rate": 5e-4,
    "exploration_steps": 10**6,
}
"""The authors' rollouts and schedules."""
MINATAR = ["gymnax/Breakout-MinAtar", "gymnax/SpaceInvaders-MinAtar"]
STUDIES = {
    "minutes": Study(OURS | {"SBX's SAC": Entry("sac", library="sbx")}, list(SAC_AT_A_MILLION), seconds=300),
    "long": Study(OURS, ["HalfCheetah-v5", "Humanoid-v5"], [0], steps=10**6, every=5000),
    "control": Study(
        OURS, ["dm_control/cheetah-run", "dm_control/walker-run"], [0], steps=250_000, env={"action_repeat": 2}
    ),
    "ablation": Study(OURS | ABLATIONS, ["HalfCheetah-v5", "Hopper-v5"], seconds=120),
    "late": Study({PLAIN: ABLATIONS[PLAIN]}, ["HalfCheetah-v5"], [0], steps=10**6, every=5000),
    "minatar": Study(
        {"`pqn`": Entry("pqn", PQN_MINATAR), "`ppo`": Entry("benchmarks.evidence.flat:ppo")}, MINATAR, [0], steps=10**7
    ),
    "solve": Study(
        {"`pqn`": Entry("pqn"), "`dqn`": Entry("dqn")},
        ["jaxrl/CartPole-v1", "jaxrl/Acrobot-v1"],
        range(5),
        seconds=90,
        marks={"jaxrl/CartPole-v1": 475, "jaxrl/Acrobot-v1": -100},
        every=4096,
    ),
}
