"""Losses as pure functions of params, one to a file."""

from jaxrl.objectives.anchored_td import AnchoredTD
from jaxrl.objectives.awr import AWR
from jaxrl.objectives.behavior_cloning import BehaviorCloning
from jaxrl.objectives.bound_penalty import BoundPenalty
from jaxrl.objectives.categorical_td import CategoricalTD, HLGauss
from jaxrl.objectives.clamp import Clamp
from jaxrl.objectives.cql import CQL
from jaxrl.objectives.critics import q_values
from jaxrl.objectives.cross_td import CrossTD
from jaxrl.objectives.deterministic_td import DeterministicTD
from jaxrl.objectives.dpg import DPG
from jaxrl.objectives.encode import Encode
from jaxrl.objectives.entropy import Entropy
from jaxrl.objectives.expectile_loss import ExpectileLoss
from jaxrl.objectives.flow import FlowDistillation, FlowMatching
from jaxrl.objectives.icm import ICM
from jaxrl.objectives.kl_penalty import KLPenalty
from jaxrl.objectives.manager_loss import ManagerLoss
from jaxrl.objectives.mean_regression import MeanRegression
from jaxrl.objectives.munchausen import Munchausen
from jaxrl.objectives.naf import NAF
from jaxrl.objectives.policy_gradient import PolicyGradient
from jaxrl.objectives.ppo_clip import PPOClip
from jaxrl.objectives.q_learning import QLearning
from jaxrl.objectives.q_regression import QRegression
from jaxrl.objectives.quantile_q import QuantileQLearning
from jaxrl.objectives.quantile_td import QuantileTD
from jaxrl.objectives.reductions import first, mean, mean_minus_std, minimum
from jaxrl.objectives.relabel import Relabel
from jaxrl.objectives.rnd import RND
from jaxrl.objectives.soft_pg import SoftPG
from jaxrl.objectives.soft_td import SoftTD
from jaxrl.objectives.soft_value_td import SoftValueTD
from jaxrl.objectives.surrogate import Surrogate
from jaxrl.objectives.svgd import SVGD
from jaxrl.objectives.temperature import Temperature
from jaxrl.objectives.value_loss import ValueLoss
from jaxrl.objectives.value_td import ValueTD
from jaxrl.objectives.weight_decay import WeightDecay

__all__ = [
    "AWR",
    "CQL",
    "DPG",
    "ICM",
    "NAF",
    "RND",
    "SVGD",
    "AnchoredTD",
    "BehaviorCloning",
    "BoundPenalty",
    "CategoricalTD",
    "Clamp",
    "CrossTD",
    "DeterministicTD",
    "Encode",
    "Entropy",
    "ExpectileLoss",
    "FlowDistillation",
    "FlowMatching",
    "HLGauss",
    "KLPenalty",
    "ManagerLoss",
    "MeanRegression",
    "Munchausen",
    "PPOClip",
    "PolicyGradient",
    "QLearning",
    "QRegression",
    "QuantileQLearning",
    "QuantileTD",
    "Relabel",
    "SoftPG",
    "SoftTD",
    "SoftValueTD",
    "Surrogate",
    "Temperature",
    "ValueLoss",
    "ValueTD",
    "WeightDecay",
    "first",
    "mean",
    "mean_minus_std",
    "minimum",
    "q_values",
]
