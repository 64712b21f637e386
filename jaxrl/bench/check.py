"""Compares a gradient with the one that plain XLA computes on the CPU."""

from collections.abc import Callable

import jax
import numpy as np

from jaxrl.core import Tree
from jaxrl.cpu import platform

TOLERANCE = 0.1
"""Products that are rounded to bfloat16, as a TPU's are, move a gradient by a few percent. A fault moves it by more."""


def on_plain_cpu(function: Callable[..., Tree], *arguments: Tree) -> Tree | None:
    """The result with float32 matmuls and none of our tricks, or None if JAX was told to leave the CPU out."""
    try:
        cpu = jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None
    with jax.default_device(cpu), platform.portable():
        return jax.device_get(function(*jax.device_put(arguments, cpu)))


def difference(ours: Tree, reference: Tree) -> float:
    """The distance between two trees, over the length of the longer. It is 1 if either is not finite."""
    a, b = (np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)]).astype(float) for tree in (ours, reference))
    if not np.isfinite([a, b]).all():
        return 1.0
    return float(np.linalg.norm(a - b) / (np.linalg.norm([a, b], axis=1).max() or 1))
