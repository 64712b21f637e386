"""Splits batches over the devices of the ambient mesh. With no mesh set, there is one device and nothing is split."""

import jax
from jax.sharding import PartitionSpec

from jaxrl.core.types import Tree

AXIS = "batch"
"""The name of the mesh axis that environments, replay and minibatches are split over."""


def device_count() -> int:
    """How many devices the ambient mesh splits a batch over."""
    return dict(jax.sharding.get_abstract_mesh().shape).get(AXIS, 1)


def spread(tree: Tree, axis: int | None = 0) -> Tree:
    """Splits `axis` of each leaf over the devices, or copies the leaf to all of them if it does not divide.

    Left to itself, the compiler gathers a shuffled minibatch onto every device, and each computes all of it.
    """
    if (devices := device_count()) == 1:
        return tree

    def constrain(x: jax.Array) -> jax.Array:
        divides = axis is not None and x.ndim > axis and x.shape[axis] % devices == 0
        spec = PartitionSpec(*[None] * (axis or 0), AXIS) if divides else PartitionSpec()
        return jax.lax.with_sharding_constraint(x, spec)

    return jax.tree.map(constrain, tree)
