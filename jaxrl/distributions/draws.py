"""Estimates of an expectation over actions whose gradient reaches all of a distribution's parameters."""

from typing import Any

import distrax
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Tree
from jaxrl.distributions.foreign import FromTFP, tfd

_SCORED = 4
"""How many actions are drawn where no gradient passes through them. Each is the others' baseline."""

_JUMPING = (
    distrax.Bernoulli,
    distrax.Categorical,
    distrax.MixtureOfTwo,
    distrax.MixtureSameFamily,
    distrax.Multinomial,
    distrax.Quantized,
)


def weighted_draws(distribution: distrax.Distribution, key: Array) -> tuple[Tree, Array, Array]:
    """`K` actions, their log-probabilities and their weights, each `[K, *batch_shape, ...]`.

    `sum_k weight_k f(action_k)` is an unbiased estimate of `E f(a)`, and so is its gradient. One reparameterized
    draw does that for most distributions. A mixture gives one for each component, weighted by its probability.
    The rest carry the score-function gradient in their weights, with a leave-one-out baseline (Kool et al. 2019).
    """
    d: Any = distribution
    if is_smooth(d):
        actions, log_probs = jax.tree.map(lambda x: x[None], d.sample_and_log_prob(seed=key))
        return actions, log_probs, jnp.ones_like(log_probs)
    if isinstance(d, distrax.Transformed):
        actions, log_probs, weights = weighted_draws(d.distribution, key)
        actions, log_det = jax.vmap(d.bijector.forward_and_log_det)(actions)
        return actions, log_probs - log_det, weights
    if isinstance(d, distrax.MixtureSameFamily) and is_smooth(d.components_distribution):
        actions = jnp.moveaxis(d.components_distribution.sample(seed=key), len(d.batch_shape), 0)
        weights = jax.nn.softmax(d.mixture_distribution.logits_parameter())
        return actions, jax.vmap(d.log_prob)(actions), jnp.moveaxis(weights, -1, 0)
    actions = jax.lax.stop_gradient(d.sample(seed=key, sample_shape=_SCORED))
    log_probs = jax.vmap(d.log_prob)(actions)
    score = log_probs - jax.lax.stop_gradient(log_probs)
    weights = 1 / _SCORED + (score - jnp.mean(score, axis=0, keepdims=True)) / (_SCORED - 1)
    return actions, jax.lax.stop_gradient(log_probs), weights


def is_smooth(d: Any) -> bool:
    """Whether a sample is a differentiable function of all the parameters."""
    if isinstance(d, FromTFP):
        return d.inner.reparameterization_type == tfd.FULLY_REPARAMETERIZED
    if isinstance(d, tfd.Distribution):  # One that a distrax distribution was given as a part.
        return d.reparameterization_type == tfd.FULLY_REPARAMETERIZED
    if isinstance(d, distrax.Joint):
        return all(map(is_smooth, jax.tree.leaves(d.distributions, lambda x: isinstance(x, distrax.Distribution))))
    if isinstance(d, distrax.Independent | distrax.Transformed | distrax.Clipped):
        return is_smooth(d.distribution)
    return not isinstance(d, _JUMPING)
