"""The distributions that distrax lacks, and the components of composite actions."""

from jaxrl.distributions.categorical import masked_categorical
from jaxrl.distributions.components import component_entropies, component_log_probs
from jaxrl.distributions.histogram import Histogram
from jaxrl.distributions.normal import SquashedNormal, diagonal_normal
from jaxrl.distributions.quantiles import Quantiles

__all__ = [
    "Histogram",
    "Quantiles",
    "SquashedNormal",
    "component_entropies",
    "component_log_probs",
    "diagonal_normal",
    "masked_categorical",
]
