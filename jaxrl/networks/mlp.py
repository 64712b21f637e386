"""The hidden layers of the default networks."""

import dataclasses
from collections.abc import Callable

import haiku as hk
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.errors import unknown
from jaxrl.networks.batch_norm import BatchNorm
from jaxrl.networks.matmul import matmul

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "elu": jax.nn.elu,
    "gelu": jax.nn.gelu,
    "silu": jax.nn.silu,
    "leaky_relu": jax.nn.leaky_relu,
    "mish": jax.nn.mish,
}


@dataclasses.dataclass(frozen=True)
class MLP:
    """Hidden layers, each followed by the activation. Call it inside a Haiku function.

    Attributes:
        hidden: The widths.
        activation: A name in `ACTIVATIONS`, or a function.
        dropout: The rate. It applies whenever there is a key, in evaluation mode too, as DroQ's targets need.
        layer_norm: Normalize before each activation.
        batch_norm: Whether to normalize the input and each activation's output, as CrossQ does. If you call a default
            network with such a body yourself, pass `is_training` as its last argument.
        gain: The initial weights have the standard deviation `gain / sqrt(fan_in)`.
        renorm_after: With `batch_norm`, the number of training passes after which it becomes batch renormalization.
    """

    hidden: tuple[int, ...]
    activation: str | Callable[[Array], Array] = "relu"
    dropout: float = 0.0
    layer_norm: bool = False
    batch_norm: bool = False
    gain: float = 1.0
    renorm_after: int | None = None

    def __post_init__(self) -> None:
        if not callable(self.activation) and self.activation not in ACTIVATIONS:
            raise unknown("activation", self.activation, ACTIVATIONS)

    def __call__(
        self, x: Array, is_training: bool = False, *, late_input: Array | None = None, shared: Array | None = None
    ) -> Array:
        """`[B, hidden[-1]]`.

        Args:
            x: `[B, inputs]`.
            is_training: For BatchNorm.
            late_input: Joins at the second layer, as the action does in DDPG's critic.
            shared: Columns that come before those of `x`, with one row for every K consecutive rows of it.
        """
        # A row that several share goes through the first layer once, unless it is so narrow that this saves nothing.
        if shared is not None and (shared.shape[1] < 8 or self.batch_norm or not self.hidden):
            x, shared = jnp.concatenate([_stretched(shared, len(x)), x], -1), None
        x = self._batch_norm(x, is_training)
        for index, width in enumerate(self.hidden):
            if index == 1 and late_input is not None:
                x = jnp.concatenate([x, late_input], -1)
            x = linear(x, width, gain=self.gain, shared=None if index else shared)
            if (isinstance(self.dropout, Array) or self.dropout) and (key := hk.maybe_next_rng_key()) is not None:
                x = hk.dropout(key, self.dropout, x)
            if self.layer_norm:
                x = layer_norm(x)
            x = self._batch_norm(self._activate(x), is_training)
        return x

    def _activate(self, x: Array) -> Array:
        return (ACTIVATIONS[self.activation] if isinstance(self.activation, str) else self.activation)(x)

    def _batch_norm(self, x: Array, is_training: bool) -> Array:
        return BatchNorm(self.renorm_after)(x, is_training) if self.batch_norm else x


def layer_norm(x: Array) -> Array:
    """LayerNorm over the last axis, with a learned scale and offset."""
    return hk.LayerNorm(-1, create_scale=True, create_offset=True)(x)


def linear(x: Array, width: int, *, gain: float = 1.0, name: str | None = None, shared: Array | None = None) -> Array:
    """A dense layer whose output starts at about `gain` times the size of its input. `shared` is as in `MLP`."""
    return Linear(width, w_init=hk.initializers.VarianceScaling(gain**2, distribution="uniform"), name=name)(x, shared)


class Linear(hk.Linear):
    """Haiku's layer, with the same params, around `matmul`."""

    def __call__(self, inputs: Array, shared: Array | None = None) -> Array:  # type: ignore[override]
        columns = 0 if shared is None else shared.shape[-1]
        w = hk.get_parameter("w", (columns + inputs.shape[-1], self.output_size), inputs.dtype, self.w_init)
        b = hk.get_parameter("b", (self.output_size,), inputs.dtype, self.b_init)
        if shared is None:
            return matmul(inputs, w) + b
        return matmul(inputs, w[columns:]) + _stretched(matmul(shared, w[:columns]) + b, len(inputs))


def _stretched(x: Array, rows: int) -> Array:
    return jnp.repeat(x, rows // len(x), axis=0)
