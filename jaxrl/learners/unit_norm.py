"""Keeps weights on the unit sphere."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.core import Tree
from jaxrl.errors import UsageError


def unit_norm() -> optax.GradientTransformation:
    """Changes a step so that it leaves each unit's incoming weights at length 1. Chain it after an optimizer.

    Before a normalization a layer's scale has no effect, but it grows, and the effective learning rate falls with it
    (Lyle et al. 2024). This applies to the params that Haiku names `w`, whose last axis holds the units. `Minimize`
    shows it the members of an ensemble apart.

    Examples:
        >>> optimizer, params = optax.chain(optax.sgd(1.0), rl.unit_norm()), {"w": jnp.array([[1.0], [0.0]])}
        >>> step, _ = optimizer.update({"w": jnp.array([[-2.0], [-4.0]])}, optimizer.init(params), params)
        >>> print(*(f"{x:.2f}" for x in optax.apply_updates(params, step)["w"][:, 0]))
        0.60 0.80
    """

    def projected(path: tuple, update: Array, w: Array) -> Array:
        if not path or getattr(path[-1], "key", None) != "w" or w.ndim < 2:
            return update
        moved = w + update
        squares = jnp.sum(jnp.square(moved), tuple(range(w.ndim - 1)))
        return moved * jax.lax.rsqrt(jnp.where(squares > 0, squares, 1)) - w

    def update(updates: Tree, params: Tree) -> Tree:
        if params is None:
            raise UsageError("unit_norm needs the params: call optimizer.update(grads, state, params).")
        return jax.tree.map_with_path(projected, updates, params)

    return optax.stateless(update)
