"""The three networks of the intrinsic curiosity module (Pathak et al. 2017). Each builder returns a Haiku function."""

import dataclasses

import haiku as hk
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Spaces, Tree
from jaxrl.networks.heads import HaikuFunction, categoricals
from jaxrl.networks.images import channels_last, is_image
from jaxrl.networks.inputs import action_features, features
from jaxrl.networks.mlp import MLP, linear


def icm_encoder(spaces: Spaces, width: int = 256, size: int = 32) -> HaikuFunction:
    """`obs -> [B, F]`. An image gives the output of four strided convolutions; anything else, `size` features."""

    def convolve(x: Array) -> Array:
        x = channels_last(x)
        for _ in range(4):
            x = jax.nn.elu(hk.Conv2D(32, 3, stride=2, padding="SAME")(x))
        return x.reshape(len(x), -1)

    def encoder(obs: Tree) -> Array:
        x = features(spaces, obs, convolve=convolve)
        if all(map(is_image, jax.tree.leaves(spaces.obs))):
            return x
        return linear(MLP((width,), "elu")(x), size, name="output")

    return encoder


def inverse_model(spaces: Spaces, width: int = 256) -> HaikuFunction:
    """`features, next_features -> guess`: numbers for a continuous action, and categoricals for a discrete one."""
    unmasked = dataclasses.replace(spaces, obs=())

    def inverse(now: Array, later: Array) -> Tree:
        hidden, parts = MLP((width,))(jnp.concatenate([now, later], -1)), {}
        if spaces.action_size:
            parts["continuous"] = linear(hidden, spaces.action_size, name="mean")
        if spaces.choices:
            parts["discrete"] = categoricals(unmasked, linear(hidden, sum(spaces.choices), name="logits"), ())
        return parts if len(parts) == 2 else parts.popitem()[1]

    return inverse


def forward_model(spaces: Spaces, width: int = 256) -> HaikuFunction:
    """`features, action -> [B, F]`. Discrete parts of the action enter one-hot."""

    def forward(now: Array, action: Tree) -> Array:
        hidden = MLP((width,))(jnp.concatenate([now, action_features(spaces, action)], -1))
        return linear(hidden, now.shape[-1], name="output")

    return forward
