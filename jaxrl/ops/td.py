"""One-step temporal-difference targets, errors and losses. Arrays are `[B, ...]`: components trail the batch."""

from numbers import Real

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.core import Float
from jaxrl.errors import UsageError


def td_target(reward: Array, discount: Array, next_value: Array) -> Array:
    """`r + d v'`. `reward` and `discount` gain the trailing axes of `next_value`, which is ignored where `d` is 0."""
    shape = jnp.shape(reward)
    if jnp.shape(discount) != shape or jnp.shape(next_value)[: len(shape)] != shape:
        raise UsageError(
            f"Got rewards {shape}, discounts {jnp.shape(discount)} and next values {jnp.shape(next_value)}; "
            "the discounts need the rewards' shape, and the next values' shape must start with it."
        )
    trailing = tuple(range(len(shape), jnp.ndim(next_value)))
    reward, discount = jnp.expand_dims(reward, trailing), jnp.expand_dims(discount, trailing)
    return reward + discount * jnp.where(discount == 0, 0, next_value)


def td_error(q: Array, next_q: Array, reward: Array, terminated: Array, *, gamma: Float) -> Array:
    """`stop_gradient(r + gamma (1 - terminated) q') - q`, for values `[B, ...]` and rewards `[B]`."""
    if jnp.shape(q) != jnp.shape(next_q):
        raise UsageError(f"q has shape {jnp.shape(q)} and next_q {jnp.shape(next_q)}; give them the same shape.")
    return jax.lax.stop_gradient(td_target(reward, jnp.where(terminated, 0.0, gamma), next_q)) - q


def td_loss(error: Array, *, huber: Float | None = None) -> Array:
    """`[B, ...] -> [B]`: the mean over components of `error^2`, or of Huber's loss with the threshold `huber`.

    A threshold of 0 gives `|error|`.
    """
    loss = jnp.square(error) if huber is None else _huber(error, huber)
    return jnp.mean(loss, axis=tuple(range(1, loss.ndim)))


def quantile_loss(quantiles: Array, targets: Array, *, huber: Float = 1.0) -> Array:
    """`[..., N], [..., M] -> [...]`: the mean over pairs of `|tau - 1[e < 0]| huber(e)`, `e = target - quantile`.

    Quantile `i` estimates the level `tau = (i + 1/2) / N` (Dabney et al. 2018, eq. 10). With `huber=0`, `|e|` takes
    the place of `huber(e)`, and the minimum is at the true quantiles.
    """
    error = targets[..., None, :] - quantiles[..., :, None]
    count = quantiles.shape[-1]
    level = ((jnp.arange(count) + 0.5) / count).reshape((1,) * (error.ndim - 2) + (count, 1))
    return jnp.mean(jnp.where(error < 0, 1 - level, level) * _huber(error, huber), axis=(-2, -1))


def _huber(error: Array, threshold: Float) -> Array:
    if isinstance(threshold, Real) and not threshold >= 0:
        raise UsageError(f"Got huber={threshold}; give a number of at least 0.")
    return jnp.where(threshold == 0, jnp.abs(error), optax.huber_loss(error, delta=threshold))


def soft_value(q: Array, log_proposal: Float, *, alpha: Float) -> tuple[Array, Array]:
    """The importance-sampled `alpha log integral exp(Q / alpha) da` (Haarnoja et al. 2017, eq. 10).

    Args:
        q: `[..., M]`, the values of M actions drawn from a proposal.
        log_proposal: The proposal's log-density at those actions.
        alpha: The temperature.

    Returns:
        The soft value `[...]`, and the effective sample size `[...]`, between 1 and M.
    """
    if isinstance(alpha, Real) and not alpha > 0:
        raise UsageError(f"soft_value got alpha={alpha}; give a number above 0. Its limit at 0 is the maximum of q.")
    log_weight = q / alpha - log_proposal
    value = alpha * (jax.nn.logsumexp(log_weight, axis=-1) - jnp.log(q.shape[-1]))
    return value, 1 / jnp.sum(jnp.square(jax.nn.softmax(log_weight)), axis=-1)
