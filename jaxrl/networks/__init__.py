"""Haiku building blocks, and the default networks that follow from an environment's spaces."""

from jaxrl.networks.heads import (
    action_values,
    deterministic_policy,
    quadratic_critic,
    sampler,
    squashed_policy,
    state_value,
    stochastic_policy,
)
from jaxrl.networks.images import global_pool, merge_history
from jaxrl.networks.initializers import initializer
from jaxrl.networks.inputs import features, reverse_policy
from jaxrl.networks.mlp import MLP
from jaxrl.networks.recurrent import Dilated

__all__ = [
    "MLP",
    "Dilated",
    "action_values",
    "deterministic_policy",
    "features",
    "global_pool",
    "initializer",
    "merge_history",
    "quadratic_critic",
    "reverse_policy",
    "sampler",
    "squashed_policy",
    "state_value",
    "stochastic_policy",
]
