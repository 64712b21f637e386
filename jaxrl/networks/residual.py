"""Hidden layers in residual blocks."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from jaxrl.errors import UsageError
from jaxrl.networks.mlp import MLP, layer_norm, linear


@dataclasses.dataclass(frozen=True)
class Residual(MLP):
    """A linear layer, blocks `x + W2 activation(W1 norm(x))`, and a last norm, as in SimBa (Lee et al. 2025).

    It serves wherever an `MLP` does. The norms are LayerNorm.

    Attributes:
        hidden: The width of `x`, and then the width inside each block. `(128, 512, 512)` has two blocks.

    Examples:
        >>> body = rl.Network("body", lambda x: rl.networks.Residual((8, 32, 32))(x))
        >>> x = jnp.ones((5, 3))
        >>> body(body.init(jax.random.key(0), x), x).shape
        (5, 8)
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.hidden or self.dropout or self.batch_norm:
            raise UsageError(f"Residual needs at least one width, and has no dropout or BatchNorm; got {self}.")

    def __call__(
        self, x: Array, is_training: bool = False, *, late_input: Array | None = None, shared: Array | None = None
    ) -> Array:
        """`[B, hidden[0]]`. The arguments are those of `MLP`, but `late_input` joins at the first layer."""
        width, *blocks = self.hidden
        x = x if late_input is None else jnp.concatenate([x, late_input], -1)
        x = linear(x, width, gain=self.gain, shared=shared)
        for inner in blocks:
            x += linear(self._activate(linear(layer_norm(x), inner, gain=self.gain)), width, gain=self.gain)
        return layer_norm(x)
