"""The return distribution that a categorical critic predicts."""

import distrax
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.errors import UsageError


class Histogram(distrax.Distribution):
    """The masses `softmax(logits)`, `[..., N]`, on N evenly spaced atoms from `low` to `high`.

    Examples:
        >>> print(rl.Histogram(jnp.log(jnp.array([0.25, 0.25, 0.5])), low=-4, high=4).mean().round(3))
        1.0
    """

    def __init__(self, logits: Array, low: float, high: float) -> None:
        self.logits, self.low, self.high = jnp.asarray(logits), float(low), float(high)
        if not (self.logits.shape[-1:] > (1,) and self.low < self.high):
            raise UsageError(
                f"A Histogram needs 2 or more atoms, and low below high; got logits of shape {self.logits.shape}, "
                f"low={low} and high={high}."
            )

    @property
    def atoms(self) -> Array:
        """`[N]`."""
        return jnp.linspace(self.low, self.high, self.logits.shape[-1], dtype=self.logits.dtype)

    @property
    def probs(self) -> Array:
        """`[..., N]`."""
        return jax.nn.softmax(self.logits)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.logits.shape[:-1]

    def mean(self) -> Array:
        return jnp.sum(self.probs * self.atoms, axis=-1)

    def variance(self) -> Array:
        return jnp.sum(self.probs * jnp.square(self.atoms - self.mean()[..., None]), axis=-1)

    def log_prob(self, value: Array) -> Array:
        return jnp.log(jnp.sum(self.probs * (self.atoms == jnp.expand_dims(value, -1)), axis=-1))

    def _sample_n(self, key: Array, n: int) -> Array:
        return self.atoms[jax.random.categorical(key, self.logits, shape=(n, *self.batch_shape))]
