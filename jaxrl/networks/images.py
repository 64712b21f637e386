"""Recognizes images and turns them into features."""

import math

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Choice, Range, Spaces
from jaxrl.errors import unknown
from jaxrl.networks.mlp import linear
from jaxrl.ops.extremes import smallest

_SMALLEST_SIDE, _LARGE_SIDE = 7, 36


def is_image(leaf: Range | Choice) -> bool:
    """Whether it has two neighboring axes of at least 7, and either more axes or bytes for entries."""
    if not isinstance(leaf, Range) or len(leaf.shape) < (2 if leaf.dtype == np.uint8 else 3):
        return False
    axis = _height_axis(leaf.shape)
    return min(leaf.shape[axis : axis + 2]) >= _SMALLEST_SIDE


def has_images(spaces: Spaces) -> bool:
    """Whether any part of an observation is an image."""
    return any(map(is_image, jax.tree.leaves(spaces.obs)))


def pixel_axes(shape: tuple[int, ...]) -> tuple[int, int]:
    """The axes of an image's height and width."""
    return _height_axis(shape), _height_axis(shape) + 1


def channels_last(x: Array) -> Array:
    """`[B, H, W, channels]`, from channels first or last, with or without an axis of stacked frames."""
    axis = 1 + _height_axis(x.shape[1:])
    x = jnp.moveaxis(x, (axis, axis + 1), (1, 2))
    return x.reshape(*x.shape[:3], -1)


def convolve(x: Array) -> Array:
    """Features of a batch of images: the network of Mnih et al. (2015) from 36 pixels a side, else a small one.

    Where a stride would stop short of the last rows or columns, zeros around the layer's input let it reach them.
    """
    x = channels_last(x)
    large = (side := min(x.shape[1:3])) >= _LARGE_SIDE
    layers = [(32, 8, 4), (64, 4, 2), (64, 3, 1)] if large else [(16, 4, 2)] if side >= 14 else [(16, 3, 1)]
    he = hk.initializers.VarianceScaling(2.0, distribution="uniform")
    for channels, size, stride in layers:
        short = [(size - n) % stride for n in x.shape[1:3]]
        if any(short):
            x = jnp.pad(x, [(0, 0), *((n // 2, n - n // 2) for n in short), (0, 0)])
        x = jax.nn.relu(hk.Conv2D(channels, size, stride, padding="VALID", w_init=he)(x))
    return jax.nn.relu(linear(x.reshape(len(x), -1), 512 if large else 128, name="image_features"))


def without_margin(leaf: Range, x: Array) -> Array:
    """A batch of large images, less any last rows and columns whose bounds are equal, which never vary."""
    for axis in pixel_axes(leaf.shape):
        varying = np.flatnonzero(np.moveaxis(leaf.low != leaf.high, axis, 0).reshape(leaf.shape[axis], -1).any(1))
        if _LARGE_SIDE <= (end := varying.max(initial=0) + 1) < leaf.shape[axis]:
            x = jax.lax.slice_in_dim(x, 0, end, axis=axis + 1)
    return x


def merge_history(x: Array) -> Array:
    """`[B, H, W, C, history]` to `[B, H, W, history * C]`, each frame's channels together.

    Lower ranks pass through, and an empty observation becomes a single zero.
    """
    if not math.prod(x.shape[1:]):
        return jnp.zeros((len(x), 1), x.dtype)
    return x.swapaxes(-1, -2).reshape(*x.shape[:3], -1) if x.ndim == 5 else x


def global_pool(x: Array, how: str) -> Array:
    """`[B, ..., C]` to `[B, C]` by "max", "mean", "product" or "sum"; "concat" flattens to `[B, -1]`."""
    reductions = {"max": lambda x, axis: -smallest(-x, axis), "mean": jnp.mean, "product": jnp.prod, "sum": jnp.sum}
    if how == "concat":
        return x.reshape(len(x), -1)
    if how not in reductions:
        raise unknown("pooling", how, [*reductions, "concat"])
    return reductions[how](x.reshape(len(x), -1, x.shape[-1]), 1)


def _height_axis(shape: tuple[int, ...]) -> int:
    """The first of the two neighboring axes with the longest short side. A square wins a tie."""
    return max(range(len(shape) - 1), key=lambda i: (min(shape[i : i + 2]), shape[i] == shape[i + 1]))
