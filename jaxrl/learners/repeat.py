"""Runs a step many times in one small program, and averages what it reports."""

import dataclasses
from collections.abc import Callable
from typing import Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Metrics
from jaxrl.cpu import platform
from jaxrl.ops.moments import StreamingMean

Carry = TypeVar("Carry")
Step = Callable[[Carry, Array], tuple[Carry, Metrics]]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tally:
    """The mean of each scalar metric and the latest of each histogram. NaN stands for no measurement.

    The scalars share one vector, so a tally is two arrays however many there are.
    """

    names: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    scalars: StreamingMean
    histograms: Metrics

    @classmethod
    def empty(cls, like: Metrics) -> Self:
        """A tally of nothing, for metrics with the shapes of `like`."""
        names = tuple(name for name, x in like.items() if not x.shape)
        histograms = {name: jnp.full(x.shape, jnp.nan, float) for name, x in like.items() if x.shape}
        return cls(names, StreamingMean.empty((len(names),)), histograms)

    def add(self, metrics: Metrics) -> "Tally":
        """Takes in one report."""
        values = jnp.zeros(len(self.names))
        for place, name in enumerate(self.names):  # One kernel. To stack them, a CPU would run one for each.
            values = jnp.where(jnp.arange(len(values)) == place, jnp.asarray(metrics[name], float), values)
        latest = {name: jnp.where(jnp.isnan(metrics[name]), x, metrics[name]) for name, x in self.histograms.items()}
        return Tally(self.names, self.scalars.add(values, ~jnp.isnan(values)), latest)

    def read(self) -> Metrics:
        """The condensed report."""
        return dict(zip(self.names, self.scalars.mean, strict=True)) | self.histograms


def repeat(step: Step[Carry], carry: Carry, times: int | Array) -> tuple[Carry, Metrics]:
    """Applies `step(carry, index)` `times` times, which may be traced and may be 0."""
    carry, tally = jax.lax.fori_loop(0, times, *_tallied(step, carry))
    return carry, tally.read()


def when_due(due: Array, step: Step[Carry], carry: Carry, times: int = 1) -> tuple[Carry, Metrics]:
    """`repeat` if it is `due`, and no work if it is not.

    On a CPU, a loop that may have no turns stands in for `lax.cond`: it updates its carry in place. A GPU's host would
    have to read such a loop's condition back on every turn.
    """
    if platform.on_cpu():
        return repeat(step, carry, jnp.where(due, times, 0))
    turn, start = _tallied(step, carry)
    carry, tally = jax.lax.cond(due, lambda start: jax.lax.fori_loop(0, times, turn, start), lambda start: start, start)
    return carry, tally.read()  # Each scalar that left the conditional by itself would be a kernel.


def _tallied(step: Step[Carry], carry: Carry) -> tuple[Callable[..., tuple[Carry, Tally]], tuple[Carry, Tally]]:
    """A loop's body, and what it starts from."""
    # Asking for its shapes and running it share one trace. Inlined, it shows the loop what it leaves as it was.
    step = jax.jit(step, inline=True)
    _, metrics = jax.eval_shape(step, carry, jnp.int32(0))

    def turn(index: Array, looped: tuple[Carry, Tally]) -> tuple[Carry, Tally]:
        carry, metrics = step(looped[0], jnp.int32(index))
        return carry, looped[1].add(metrics)

    return turn, (carry, Tally.empty(metrics))


def skipped(like: Metrics) -> Metrics:
    """The report of a learner that did not run."""
    return {name: jnp.full(x.shape, jnp.nan, x.dtype) for name, x in like.items()}
