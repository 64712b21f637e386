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
        return _by_doubling((term, decay, cut), reverse)

    def step(before: Array, now: Steps) -> tuple[Array, Array]:
        term, decay, cut = now
        total = term + decay * jnp.where(cut, 0, before)
        return total, total

    return jax.lax.scan(step, jnp.zeros_like(term[0]), (term, decay, cut), reverse=reverse)[1]


def _by_doubling(steps: Steps, reverse: bool) -> Array:
    """Each turn joins every span to the one before it (Hillis and Steele 1986). Nothing crosses a cut, not even a NaN.

    It is a loop because XLA copies all of `lax.associative_scan` into each kernel that reads the result, and those
    kernels took three quarters of PPO's time to compile.
    """
    length = len(steps[0])

    def join(turn: Array, spans: Steps) -> Steps:
        term, decay, cut = spans
        source = jnp.arange(length) + ((1 if reverse else -1) << turn)
        before = [x.at[source % length].get(unique_indices=True, mode="promise_in_bounds") for x in spans]
        cut |= jnp.expand_dims((source < 0) | (source >= length), range(1, term.ndim))
        return term + decay * jnp.where(cut, 0, before[0]), decay * jnp.where(cut, 1, before[1]), cut | before[2]

    return jax.lax.fori_loop(0, (length - 1).bit_length(), join, steps)[0]
