"""Categorical policies with illegal options."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.errors import UsageError

# Finite, so that stored distributions pass checks for infinities, and low enough that its exponential is exactly 0.
ILLEGAL = -1e30


def masked_categorical(logits: Array, mask: Array) -> distrax.Categorical:
    """A distribution over the last axis in which options where `mask` is false have probability exactly 0.

    A row with no legal option is an error. Under `jit`, where nothing can be raised, such a row is left unmasked.
    """
    traced = any(isinstance(x, jax.core.Tracer) for x in (logits, mask))  # An agent's example inputs are plain zeros.
    if not traced and not np.asarray(mask).any(axis=-1).all():
        raise UsageError("The action mask has a row with no legal action; every state needs at least one.")
    mask = jnp.broadcast_to(jnp.asarray(mask, bool), jnp.shape(logits))
    mask |= ~jnp.any(mask, axis=-1, keepdims=True)
    # Shifting the best legal logit to 0 keeps it above the illegal ones, however low it was.
    best = jax.lax.stop_gradient(jnp.max(jnp.where(mask, logits, -jnp.inf), axis=-1, keepdims=True))
    return distrax.Categorical(logits=jnp.where(mask, logits - best, ILLEGAL))


def choose(distribution: distrax.Categorical, key: Array) -> tuple[Array, Array]:
    """`distribution.sample_and_log_prob` with one reduction in place of three. As there, NaN logits give option -1."""
    option = jax.random.categorical(key, distribution.logits)
    log_prob = jnp.take_along_axis(distribution.logits, option[..., None], -1, mode="promise_in_bounds")[..., 0]
    return jnp.where(jnp.isnan(log_prob), -1, option).astype(distribution.dtype), log_prob


def entropy(distribution: distrax.Categorical) -> Array:
    """`distribution.entropy()`, which would normalize its logits a second time."""
    probs = jnp.exp(distribution.logits)
    return -jnp.sum(probs * jnp.where(probs == 0, 0, distribution.logits), axis=-1)


def legal_options(distribution: distrax.Categorical) -> Array:
    """Which options are not masked, `[..., A]`. It also recognizes the usual hand-made masks, -1e8 and below."""
    return distribution.logits > -1e7


def expectation(distribution: distrax.Categorical, values: Array) -> Array:
    """`sum_a pi(a) values(a)` over the legal actions: `[B, A] -> [B]`."""
    return jnp.sum(distribution.probs * jnp.where(legal_options(distribution), values, 0), axis=-1)
