"""What an update reports, and how reports are condensed."""

import dataclasses
from collections.abc import Container
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.types import Metrics, State
from jaxrl.text.reprs import call


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, repr=False)
class Aux:
    """What an objective or a learner reports beside its result.

    Attributes:
        metrics: Scalars, or larger arrays to be shown as histograms, named `term/quantity`. A learner that
            skipped its turn reports NaN.
        per_sample: The same quantities before averaging, with the batch's shape.
        state: The networks' new state. A learner returns it in its `TrainState` instead.
    """

    metrics: Metrics = dataclasses.field(default_factory=dict)
    per_sample: Metrics = dataclasses.field(default_factory=dict)
    state: State = dataclasses.field(default_factory=dict)

    def __or__(self, other: Self) -> "Aux":
        """Both reports. A name that is already taken gains a number: `entropy/loss_2`."""
        metrics, per_sample = _join(self.metrics, other.metrics), _join(self.per_sample, other.per_sample)
        return Aux(metrics, per_sample, self.state | other.state)

    def __repr__(self) -> str:
        return call("Aux", metrics=self.metrics, per_sample=self.per_sample, state=list(self.state))


def _join(first: Metrics, second: Metrics) -> Metrics:
    joined = dict(first)
    for name, value in second.items():
        joined[free_name(name, joined)] = value
    return joined


def free_name(name: str, taken: Container[str]) -> str:
    """`name`, with a number if it is taken."""
    free, number = name, 1
    while free in taken:
        number += 1
        free = f"{name}_{number}"
    return free


def measured(metrics: Metrics) -> Metrics:
    """`metrics` with infinity for NaN, which would be taken for a skipped turn."""
    return {name: jnp.where(jnp.isfinite(x), x, jnp.inf) for name, x in metrics.items()}


def masked_mean(x: Array, mask: Array) -> Array:
    """The mean of `x` where `mask` holds, or 0 if it holds nowhere."""
    return jnp.sum(jnp.where(mask, x, 0)) / jnp.maximum(jnp.sum(mask), 1)


def summarize(x: Array, mask: Array | None = None) -> Array:
    """Shapes `()`, `[B]` and `[B, 1]` become a scalar, their mean. Any other is kept whole, for a histogram."""
    x = jnp.asarray(x, float)
    if x.shape[1:] not in ((), (1,)):
        return x
    return masked_mean(x.ravel(), mask) if mask is not None and x.size == mask.size and x.ndim else jnp.mean(x)
