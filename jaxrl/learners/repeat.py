"""Runs a step many times in one small program, and averages what it reports."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Metrics, Tree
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
    return _repeated(step, carry, lambda turn, start: jax.lax.fori_loop(0, times, turn, start))


def when_due(due: Array, step: Step[Carry], carry: Carry, times: int = 1) -> tuple[Carry, Metrics]:
    """`repeat` if it is `due`, and no work if it is not.

    On a CPU, a loop that may have no turns stands in for `lax.cond`: it updates its carry in place. A GPU's host would
    have to read such a loop's condition back on every turn.
    """
    if platform.on_cpu():
        return repeat(step, carry, jnp.where(due, times, 0))

    def loop(turn: Callable[..., Tree], start: Tree) -> Tree:
        return jax.lax.cond(due, lambda start: jax.lax.fori_loop(0, times, turn, start), lambda start: start, start)

    return _repeated(step, carry, loop)


def _repeated(step: Step[Carry], carry: Carry, loop: Callable[..., Tree]) -> tuple[Carry, Metrics]:
    """`loop(turn, start)` carries a tally and the arrays that `step` changes. XLA would copy any others."""
    layout: Any
    leaves, layout = jax.tree.flatten(carry)

    def whole(changed: dict[int, Array]) -> Carry:
        return jax.tree.unflatten(layout, [changed.get(place, x) for place, x in enumerate(leaves)])

    @jax.jit  # Asking for its shapes and running it then share one trace.
    def changes(carry: Carry, index: Array) -> tuple[dict[int, Array], Metrics]:
        before = jax.tree.leaves(carry)
        carry, metrics = step(carry, index)
        if layout != (found := jax.tree.structure(carry)):
            raise TypeError(f"A repeated step must return what it is given. It turned {layout} into {found}.")
        return {place: x for place, x in enumerate(jax.tree.leaves(carry)) if x is not before[place]}, metrics

    def turn(index: Array, looped: tuple[dict[int, Array], Tally]) -> tuple[dict[int, Array], Tally]:
        changed, metrics = changes(whole(looped[0]), jnp.int32(index))
        return looped[0] | changed, looped[1].add(metrics)

    places, metrics = jax.eval_shape(changes, carry, jnp.int32(0))
    changed, tally = loop(turn, ({place: leaves[place] for place in places}, Tally.empty(metrics)))
    return whole(changed), tally.read()  # Each scalar that left a conditional by itself would be a kernel.


def skipped(like: Metrics) -> Metrics:
    """The report of a learner that did not run."""
    return {name: jnp.full(x.shape, jnp.nan, x.dtype) for name, x in like.items()}
