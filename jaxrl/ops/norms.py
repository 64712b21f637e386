"""The size of a gradient, in few kernels."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Tree

_SMALL = 2**14


def squared_norm(tree: Tree) -> Array:
    """The sum of the squares of all entries. Each sum takes up to four kernels, so small leaves are joined first."""
    leaves = [x.ravel() for x in jax.tree.leaves(tree)]
    small, large = [x for x in leaves if x.size <= _SMALL], [x for x in leaves if x.size > _SMALL]
    parts = [jnp.concatenate(small), *large] if small else large
    return sum((jnp.vdot(x, x, precision="highest").real for x in parts), jnp.zeros(()))
