"""Shows an optimizer the members of an ensemble apart.

An ensemble's params have a leading axis of members. An optimizer that looks at whole arrays, as Muon, LAMB and
Adafactor do, would take its biases for matrices and mix its members.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxrl.core.types import Params, Tree
from jaxrl.learners.optimizers import states_of


class _Members(tuple):
    """One tree for each member. Its class marks the places where an optimizer's state mirrors an ensemble."""


jax.tree_util.register_pytree_node(_Members, lambda x: (tuple(x), None), lambda _, members: _Members(members))


def memberwise(
    optimizer: optax.GradientTransformationExtraArgs, params: Params, members: Mapping[str, int]
) -> optax.GradientTransformationExtraArgs:
    """`optimizer`, seeing a tuple of trees for each network in `members`. Its updates and state stay stacked.

    It is returned as it is if it treats every number alone, as Adam does, or if it only takes the stacked form.
    """

    def apart(params: Params) -> Params:
        return {name: _split(x, members[name]) if name in members else x for name, x in params.items()}

    def init(params: Params) -> optax.OptState:
        return _stacked(optimizer.init(apart(params)))

    def update(
        grads: Params, state: optax.OptState, params: Params, *, value_fn: Callable[[Params], Any], **extra: Any
    ) -> tuple[Params, optax.OptState]:
        layout = jax.eval_shape(optimizer.init, apart(params))
        state = jax.tree.map(_split_like, layout, state, is_leaf=_is_members)
        extra["value_fn"] = lambda params: value_fn(_stacked(params))
        return _stacked(optimizer.update(apart(grads), state, apart(params), **extra))

    if not members.keys() & params.keys():
        return optimizer
    split = optax.GradientTransformationExtraArgs(init, update)
    try:
        if _is_elementwise(optimizer, params):
            return optimizer
    except (ValueError, TypeError, IndexError):  # It cannot take stacked params.
        return split
    try:
        jax.eval_shape(lambda: _trial(split, params))
    except (ValueError, TypeError, IndexError, KeyError, AttributeError):  # Its masks or axes describe the stack.
        return optimizer
    return split


def _trial(optimizer: optax.GradientTransformationExtraArgs, params: Params) -> tuple[Params, optax.OptState]:
    extra = {"step": jnp.uint32(0), "value": jnp.zeros(()), "value_fn": lambda _: jnp.zeros(())}
    return optimizer.update(params, optimizer.init(params), params, **extra)


def _is_elementwise(optimizer: optax.GradientTransformationExtraArgs, params: Params) -> bool:
    """Whether a step neither combines the numbers of an array nor picks arrays by a mask, which may read ranks."""
    program, (_, state) = jax.make_jaxpr(lambda x: _trial(optimizer, x), return_shape=True)(params)
    return not (re.search(r"\b(reduce_\w+|dot_general)\[", str(program)) or states_of(state, optax.MaskedState))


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
