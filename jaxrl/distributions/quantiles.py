"""The return distribution that a quantile critic predicts."""

import distrax
import jax
import jax.numpy as jnp
from jax import Array


class Quantiles(distrax.Distribution):
    """Equal mass on each of `values`, `[..., N]`, which estimate the quantiles at the levels `(i + 1/2) / N`."""

    def __init__(self, values: Array) -> None:
        self.values = jnp.asarray(values)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.values.shape[:-1]

    def mean(self) -> Array:
        return jnp.mean(self.values, axis=-1)

    def variance(self) -> Array:
        return jnp.var(self.values, axis=-1)

    def log_prob(self, value: Array) -> Array:
        return jnp.log(jnp.mean(self.values == jnp.expand_dims(value, -1), axis=-1))

    def _sample_n(self, key: Array, n: int) -> Array:
        index = jax.random.randint(key, (n, *self.batch_shape, 1), 0, self.values.shape[-1])
        return jnp.take_along_axis(self.values[None], index, axis=-1)[..., 0]
