"""Shows an optimizer the members of an ensemble apart.

An ensemble's params have a leading axis of members. An optimizer that looks at whole arrays, as Muon, LAMB and
Adafactor do, would take its biases for matrices and mix its members. One that steps each number alone can skip this
with the attribute `elementwise = True`.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxrl.core import Params, Tree
from jaxrl.errors import UsageError


class _Members(tuple):
    """One tree for each member. Its class marks the places where an optimizer's state mirrors an ensemble."""


jax.tree_util.register_pytree_node(_Members, lambda x: (tuple(x), None), lambda _, members: _Members(members))


def memberwise(
    optimizer: optax.GradientTransformationExtraArgs, members: Mapping[str, int]
) -> optax.GradientTransformationExtraArgs:
    """`optimizer`, seeing a tuple of trees for each network in `members`. Its updates and state stay stacked."""

    def apart(params: Params) -> Params:
        return {name: _split(x, members[name]) if name in members else x for name, x in params.items()}

    def init(params: Params) -> optax.OptState:
        try:
            return _stacked(optimizer.init(apart(params)))
        except UsageError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise UsageError(
                f"The optimizer cannot take these params ({type(error).__name__}: {error}). It sees each ensemble, "
                f"here {sorted(members)}, as a tuple of its members' params. Give a mask or labels for whole networks, "
                "or as a function that uses jax.tree.map or jax.tree.map_with_path."
            ) from error

    def update(
        grads: Params, state: optax.OptState, params: Params, *, value_fn: Callable[[Params], Any], **extra: Any
    ) -> tuple[Params, optax.OptState]:
        layout = jax.eval_shape(optimizer.init, apart(params))
        state = jax.tree.map(_split_like, layout, state, is_leaf=_is_members)
        extra["value_fn"] = lambda params: value_fn(_stacked(params))
        return _stacked(optimizer.update(apart(grads), state, apart(params), **extra))

    return optax.GradientTransformationExtraArgs(init, update)


def _is_members(x: Any) -> bool:
    return isinstance(x, _Members)


def _split(tree: Tree, count: int) -> _Members:
    return _Members(jax.tree.map(lambda x, i=i: x[i], tree) for i in range(count))


def _split_like(layout: Any, tree: Tree) -> Tree:
    return _split(tree, len(layout)) if _is_members(layout) else tree


def _stacked(tree: Tree) -> Tree:
    def stack(x: Any) -> Any:
        return jax.tree.map(lambda *leaves: jnp.stack(leaves), *x) if _is_members(x) else x

    return jax.tree.map(stack, tree, is_leaf=_is_members)
