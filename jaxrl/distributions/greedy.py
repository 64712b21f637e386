"""The action that a stochastic policy takes when it does not explore."""

import contextlib
from typing import Any

import distrax
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Tree
from jaxrl.distributions.foreign import FromTFP, standard
from jaxrl.errors import UsageError


def greedy_action(distribution: distrax.Distribution) -> Tree:
    """The mode. A distribution that has none gives the nearest thing.

    That is the image of the base's greedy action for a transformed or clipped distribution, the likeliest of its
    components' for a mixture, and otherwise the mean.
    """
    d: Any = distribution
    if type(d) is distrax.Independent:
        return greedy_action(d.distribution)
    if type(d) is distrax.Joint:
        return jax.tree.map(greedy_action, d.distributions, is_leaf=lambda x: isinstance(x, distrax.Distribution))
    with contextlib.suppress(NotImplementedError):
        mode = d.mode()
        if isinstance(d, distrax.Beta | distrax.Gamma | distrax.Dirichlet | FromTFP):  # NaN where there is no peak.
            with contextlib.suppress(NotImplementedError):
                mode = jnp.where(jnp.isnan(mode), d.mean(), mode).astype(mode.dtype)
        return mode
    if hasattr(transformed := d.inner if isinstance(d, FromTFP) else d, "bijector"):
        return transformed.bijector.forward(greedy_action(standard(transformed.distribution)))
    if isinstance(d, distrax.Clipped):
        return jnp.clip(greedy_action(d.distribution), d.minimum, d.maximum)
    if isinstance(d, distrax.MixtureSameFamily):
        return _likeliest(d, jnp.moveaxis(greedy_action(d.components_distribution), len(d.batch_shape), 0))
    with contextlib.suppress(NotImplementedError):
        return d.mean()
    raise UsageError(f"The policy returns a {d.name}, which has no mode or mean. Subclass it and define mode().")


def _likeliest(distribution: distrax.Distribution, actions: Array) -> Array:
    best = jnp.argmax(jax.vmap(distribution.log_prob)(actions), axis=0, keepdims=True)
    return jnp.take_along_axis(actions, best.reshape(best.shape + (1,) * len(distribution.event_shape)), axis=0)[0]
