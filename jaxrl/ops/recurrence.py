"""The linear recurrence behind returns and advantages."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.cpu import platform

Steps = tuple[Array, Array, Array]
"""The terms, the decays and the cuts of some steps, or of spans of steps."""


def accumulate(term: Array, decay: Array, cut: Array, *, reverse: bool = False) -> Array:
    """`y_t = term_t + decay_t y_{t-1}` for arrays of one shape, starting afresh at first and wherever `cut` holds.

    A CPU takes the steps in turn. An accelerator pays for each turn of a loop, so it joins spans of doubling length.
    """
    term = term.astype(jnp.result_type(term, decay))
    if not platform.on_cpu():
        return jax.lax.associative_scan(_joined, (term, decay, cut), reverse=reverse)[0]

    def step(before: Array, now: Steps) -> tuple[Array, Array]:
        term, decay, cut = now
        total = term + decay * jnp.where(cut, 0, before)
        return total, total

    return jax.lax.scan(step, jnp.zeros_like(term[0]), (term, decay, cut), reverse=reverse)[1]


def _joined(before: Steps, now: Steps) -> Steps:
    """Nothing crosses a cut, not even a NaN."""
    term, decay, cut = now
    return term + decay * jnp.where(cut, 0, before[0]), decay * jnp.where(cut, 1, before[1]), cut | before[2]
