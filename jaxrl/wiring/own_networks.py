"""Holds a network of the user's to what the default one does: it learns, and it respects the action mask."""

import dataclasses
import functools
from typing import Any

import distrax
import haiku as hk
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Composite, Network, Params, Spaces, State, Tree
from jaxrl.distributions.categorical import masked_categorical
from jaxrl.distributions.foreign import standard
from jaxrl.distributions.quantiles import Quantiles
from jaxrl.errors import UsageError
from jaxrl.networks.heads import legal_by_part, without_illegal


class OwnNetwork(Network):
    """A network that must have params. One without has most likely closed over another library's model."""

    def init_with_state(self, key: Array, *inputs: Tree) -> tuple[Params, State]:
        params, state = super().init_with_state(key, *inputs)
        if not jax.tree.leaves(params):
            raise UsageError(
                f"Your {self.name} has no params, so it would never learn. Pass an Equinox or Flax module itself, "
                f"not a function that calls it. If it is meant to stay fixed, pass rl.Network({self.name!r}, function)."
            )
        return params, state


def masking(network: Network, spaces: Spaces, *, trusted: bool) -> Network:
    """`network`, a policy or a critic that chooses actions, with illegal actions ruled out of its output.

    An output of an unknown kind is refused, unless the network is `trusted` to apply the mask itself.
    """

    def masked(output: Any, obs: Tree) -> Any:
        if (result := _masked(spaces, standard(output), obs)) is None and not trusted:
            raise UsageError(
                f"Your {network.name} returned a {type(output).__name__} to which the action mask cannot be applied. "
                f"Return a plain Categorical for each choice, or one value for each action. Or apply "
                f"obs['action_mask'] yourself, and say so by passing rl.Network({network.name!r}, function)."
            )
        return output if result is None else result

    if isinstance(network, Composite):
        return Composite(lambda apply, inner, obs: masked(apply(inner, obs), obs), network)
    if not isinstance(fn := network.fn, hk.TransformedWithState):

        @functools.wraps(fn)
        def function(obs: Tree, *args: Any, **kwargs: Any) -> Any:
            return masked(fn(obs, *args, **kwargs), obs)

        return dataclasses.replace(network, fn=function)

    @functools.wraps(fn.apply)
    def apply(params: Tree, state: Tree, key: Array, obs: Tree, *args: Any, **kwargs: Any) -> tuple[Any, Tree]:
        output, state = fn.apply(params, state, key, obs, *args, **kwargs)
        return masked(output, obs), state

    return dataclasses.replace(network, fn=fn._replace(apply=apply))


def _masked(spaces: Spaces, output: Any, obs: Tree) -> Any:
    """None for an output of an unknown kind. A subclass is one, since building it anew would lose what it adds."""
    if type(output) is distrax.Joint and isinstance(parts := output.distributions, dict):
        discrete = _masked(spaces, standard(parts.get("discrete")), obs)
        return None if discrete is None else distrax.Joint(parts | {"discrete": discrete})
    if type(output) is distrax.Independent:
        inner = _masked(spaces, output.distribution, obs)
        return None if inner is None else distrax.Independent(inner, output.reinterpreted_batch_ndims)
    mask = legal_by_part(spaces, obs)
    mask = mask[:, 0] if spaces.discrete else mask
    if type(output) is distrax.Categorical and output.logits.shape == mask.shape:
        return masked_categorical(output.logits, mask)
    if type(output) is distrax.Bernoulli and (*output.logits.shape, 2) == mask.shape:
        logits = masked_categorical(output.logits[..., None] * jnp.arange(2)[None, None], mask).logits
        return distrax.Bernoulli(logits[..., 1] - logits[..., 0], dtype=output.dtype)
    values = output.values[..., 0] if type(output) is Quantiles else output
    return without_illegal(spaces, output, obs) if isinstance(values, Array) and values.shape == mask.shape else None
