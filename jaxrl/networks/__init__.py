"""Haiku building blocks, and the default networks that follow from an environment's spaces."""

from jaxrl.core.convolution import fast_convolutions
from jaxrl.networks.curiosity import forward_model, icm_encoder, inverse_model
from jaxrl.networks.feudal import FeudalCore, level_value, worker_logits, worker_policy
from jaxrl.networks.flows import drawing, velocity_field
from jaxrl.networks.heads import (
    action_values,
    deterministic_policy,
    histogram_values,
    legal_values,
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
from jaxrl.networks.residual import Residual

__all__ = [
    "MLP",
    "Dilated",
    "FeudalCore",
    "Residual",
    "action_values",
    "deterministic_policy",
    "drawing",
    "fast_convolutions",
    "features",
    "forward_model",
    "global_pool",
    "histogram_values",
    "icm_encoder",
    "initializer",
    "inverse_model",
    "legal_values",
    "level_value",
    "merge_history",
    "quadratic_critic",
    "reverse_policy",
    "sampler",
    "squashed_policy",
    "state_value",
    "stochastic_policy",
    "velocity_field",
    "worker_logits",
    "worker_policy",
]
