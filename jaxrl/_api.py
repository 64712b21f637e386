"""Every public name. `jaxrl` loads this module when one is first asked for."""

from typing import TYPE_CHECKING

import jaxrl.actors as actors
import jaxrl.memory as memory
import jaxrl.networks as networks
import jaxrl.ops as ops
import jaxrl.wiring as wiring
from jaxrl.core.agent import Actor, Agent
from jaxrl.core.errors import NonFiniteError, UsageError
from jaxrl.core.keywords import setting
from jaxrl.core.learner import Learner, TrainState
from jaxrl.core.network import Network, Scalar
from jaxrl.core.objective import Objective
from jaxrl.core.offline import OfflineAgent
from jaxrl.core.spaces import Range, Spaces
from jaxrl.core.summaries import Aux
from jaxrl.core.transition import Transition
from jaxrl.datasets.data import read_data
from jaxrl.distributions import (
    Quantiles,
    SquashedNormal,
    component_entropies,
    component_log_probs,
    diagonal_normal,
    masked_categorical,
)
from jaxrl.envs.env import CompiledEnv
from jaxrl.envs.make import make
from jaxrl.envs.suites import register_suite
from jaxrl.learners import (
    AdaptKL,
    Advantages,
    Chain,
    Curious,
    Episodes,
    Epochs,
    Every,
    Gradient,
    Minimize,
    NStep,
    ParameterServer,
    Polyak,
    Recent,
    Replay,
    Rewrite,
    Track,
    TrackReturns,
    TrustRegion,
    VTrace,
    Workers,
    global_local_step,
)
from jaxrl.objectives import (
    AWR,
    DPG,
    ICM,
    NAF,
    SVGD,
    BehaviorCloning,
    BoundPenalty,
    Clamp,
    CrossTD,
    DeterministicTD,
    Encode,
    Entropy,
    ExpectileLoss,
    KLPenalty,
    ManagerLoss,
    MeanRegression,
    PolicyGradient,
    PPOClip,
    QLearning,
    QuantileTD,
    Relabel,
    SoftPG,
    SoftTD,
    SoftValueTD,
    Surrogate,
    Temperature,
    ValueLoss,
    ValueTD,
    WeightDecay,
    first,
    mean,
    mean_minus_std,
    minimum,
    q_values,
)
from jaxrl.recipes.recipe import recipe
from jaxrl.training import Evaluation, Policy, Run, Runs, evaluate, load, sweep, train

if TYPE_CHECKING:
    import jaxrl.agents as agents
    import jaxrl.analysis as analysis
    import jaxrl.bench as bench

__all__ = [
    "AWR",
    "DPG",
    "ICM",
    "NAF",
    "SVGD",
    "Actor",
    "AdaptKL",
    "Advantages",
    "Agent",
    "Aux",
    "BehaviorCloning",
    "BoundPenalty",
    "Chain",
    "Clamp",
    "CompiledEnv",
    "CrossTD",
    "Curious",
    "DeterministicTD",
    "Encode",
    "Entropy",
    "Episodes",
    "Epochs",
    "Evaluation",
    "Every",
    "ExpectileLoss",
    "Gradient",
    "KLPenalty",
    "Learner",
    "ManagerLoss",
    "MeanRegression",
    "Minimize",
    "NStep",
    "Network",
    "NonFiniteError",
    "Objective",
    "OfflineAgent",
    "PPOClip",
    "ParameterServer",
    "Policy",
    "PolicyGradient",
    "Polyak",
    "QLearning",
    "QuantileTD",
    "Quantiles",
    "Range",
    "Recent",
    "Relabel",
    "Replay",
    "Rewrite",
    "Run",
    "Runs",
    "Scalar",
    "SoftPG",
    "SoftTD",
    "SoftValueTD",
    "Spaces",
    "SquashedNormal",
    "Surrogate",
    "Temperature",
    "Track",
    "TrackReturns",
    "TrainState",
    "Transition",
    "TrustRegion",
    "UsageError",
    "VTrace",
    "ValueLoss",
    "ValueTD",
    "WeightDecay",
    "Workers",
    "actors",
    "agents",
    "analysis",
    "bench",
    "component_entropies",
    "component_log_probs",
    "diagonal_normal",
    "evaluate",
    "first",
    "global_local_step",
    "load",
    "make",
    "masked_categorical",
    "mean",
    "mean_minus_std",
    "memory",
    "minimum",
    "networks",
    "ops",
    "q_values",
    "read_data",
    "recipe",
    "register_suite",
    "setting",
    "sweep",
    "train",
    "wiring",
]
