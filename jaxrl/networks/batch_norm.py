"""Batch normalization, and the renormalization that CrossQ uses."""

import haiku as hk
import jax
import jax.numpy as jnp
from jax import Array

_DECAY, _EPSILON = 0.99, 1e-3
_MAX_R, _MAX_D = 3.0, 5.0


class BatchNorm(hk.Module):
    """Normalizes the last axis, by the batch's statistics in training and by their running averages otherwise.

    It has the params and state of `hk.BatchNorm`. Unlike that, it takes the variance to be 1 until it has been trained
    once, where a variance of 0 would multiply the input by 32. A policy acts, and gives targets, before then.

    Batch renormalization (Ioffe 2017, algorithm 1) corrects `(x - mean) / std` by constants `r` and `d`. Unless they
    are clipped, the output in training is then what the running averages give, while gradients still go through the
    batch's statistics.

    Args:
        renorm_after: The number of training passes after which it renormalizes. With None it never does.
    """

    def __init__(self, renorm_after: int | None = None) -> None:
        super().__init__(name="batch_norm")
        self.renorm_after = renorm_after
        self.mean, self.variance = _Average(_DECAY, name="mean_ema"), _Average(_DECAY, name="var_ema")

    def __call__(self, x: Array, is_training: bool) -> Array:
        axes, shape = range(x.ndim - 1), (1,) * (x.ndim - 1) + x.shape[-1:]
        scale = hk.get_parameter("scale", shape, x.dtype, jnp.ones)
        offset = hk.get_parameter("offset", shape, x.dtype, jnp.zeros)
        (mu, _), (variance, passes) = self.mean.so_far(shape, x.dtype), self.variance.so_far(shape, x.dtype)
        sigma = jnp.sqrt(jnp.where(passes > 0, variance, 1) + _EPSILON)
        if not is_training:
            return (x - mu) * (scale / sigma) + offset

        mean = jnp.mean(x, axes, keepdims=True)
        variance = jnp.maximum(jnp.mean(jnp.square(x), axes, keepdims=True) - jnp.square(mean), 0)
        std = jnp.sqrt(variance + _EPSILON)
        self.mean(mean), self.variance(variance)
        if self.renorm_after is not None:
            r = jnp.where(passes >= self.renorm_after, jnp.clip(std / sigma, 1 / _MAX_R, _MAX_R), 1)
            d = jnp.where(passes >= self.renorm_after, jnp.clip((mean - mu) / sigma, -_MAX_D, _MAX_D), 0)
            scale, offset = scale * jax.lax.stop_gradient(r), offset + scale * jax.lax.stop_gradient(d)
        return (x - mean) * (scale / std) + offset


class _Average(hk.ExponentialMovingAverage):
    def so_far(self, shape: tuple[int, ...], dtype: jnp.dtype) -> tuple[Array, Array]:
        """The average, and the number of values in it."""
        self.initialize(shape, dtype)
        return self.average, hk.get_state("counter", (), jnp.int32, init=jnp.zeros)
