"""Gives optax's optimizers what they need beyond a gradient: the loss, or a second set of params."""

import contextlib
import re
from typing import Any, NamedTuple

import jax
import optax
from optax.contrib import SAMState, ScheduleFreeState

from jaxrl.core.types import Tree
from jaxrl.errors import UsageError


class _Lookahead(NamedTuple):
    """A lookahead optimizer's state, and how far its fast params are from its slow ones."""

    inner: optax.OptState
    lead: Tree


def offer(
    optimizer: optax.GradientTransformation, grads: Tree, state: optax.OptState, params: Tree, **extra: Any
) -> tuple[Tree, optax.OptState]:
    """`optimizer.update`, with those of the extra arguments that it takes.

    A chain hides its links' signatures, so only a call can show that one refuses an argument or lacks one.
    """
    try:
        return optax.with_extra_args_support(optimizer).update(grads, state, params, **extra)
    except (TypeError, ValueError) as error:
        kept = {name: x for name, x in extra.items() if repr(name) not in str(error).partition("Did you mean")[0]}
        if "unexpected keyword argument" in str(error).lower() and len(kept) < len(extra):
            return offer(optimizer, grads, state, params, **kept)
        if re.search(r"required keyword-only argument|_fn must be provided", str(error)):
            raise UsageError(
                f"The optimizer needs an argument that it was not given: {error}. It was offered {sorted(extra)}. "
                "Minimize offers the loss too; a parameter server, as in a3c, has only gradients."
            ) from error
        raise


def adapted(optimizer: optax.GradientTransformation, params: Tree) -> optax.GradientTransformationExtraArgs:
    """`optimizer` over one set of params like these, given `value_fn` under each name that optax has for it."""
    looks_ahead = False
    with contextlib.suppress(Exception):  # Whatever refuses a pair of params is no lookahead.
        pair = optax.LookaheadParams.init_synced(params)
        looks_ahead = bool(states_of(jax.eval_shape(optimizer.init, pair), optax.LookaheadState))

    def init(params: Tree) -> optax.OptState:
        if looks_ahead:
            return _Lookahead(optimizer.init(optax.LookaheadParams.init_synced(params)), optax.tree.zeros_like(params))
        state = optimizer.init(params)
        if any(x.cache is not None for x in states_of(state, SAMState)):
            raise UsageError(
                "optax.contrib.sam leaves perturbed params between its steps, which the agent would act on. Give it "
                "opaque_mode=True."
            )
        return state

    def update(grads: Tree, state: Any, params: Tree, *, value_fn: Any, **extra: Any) -> tuple[Tree, optax.OptState]:
        extra |= {"grad": grads, "value_fn": value_fn, "obj_fn": value_fn}
        extra["grad_fn"] = lambda params, _: jax.grad(value_fn)(params)
        if looks_ahead:
            pair = optax.LookaheadParams(fast=params, slow=optax.tree.sub(params, state.lead))
            moves, inner = offer(optimizer, grads, state.inner, pair, **extra)
            return moves.fast, _Lookahead(inner, optax.tree.add(state.lead, optax.tree.sub(moves.fast, moves.slow)))
        if states_of(state, optax.contrib.DifferentiallyPrivateAggregateState):
            raise UsageError("This optimizer needs a gradient for each sample, and Minimize gives it the batch's.")
        return offer(optimizer, grads, state, params, **extra)

    return optax.GradientTransformationExtraArgs(init, update)


def training_params(state: optax.OptState, params: Tree) -> Tree:
    """Where the optimizer takes its gradient, given the params to evaluate. For most, they are the same."""
    for part in states_of(state, _Lookahead):
        params = optax.tree.add(params, part.lead)
    for part in _schedule_free(state, params):
        params = _where_held(lambda z, x, b1=part.b1: b1 * x + (1 - b1) * z, part.z, params)
    return params


def evaluation_params(state: optax.OptState, params: Tree) -> Tree:
    """The inverse of `training_params`: a schedule-free optimizer's average, or lookahead's slow params."""
    for part in _schedule_free(state, params):
        params = _where_held(lambda z, y, b1=part.b1: (y - (1 - b1) * z) / b1, part.z, params)
    for part in states_of(state, _Lookahead):
        params = optax.tree.sub(params, part.lead)
    return params


def require_one_set_of_params(state: optax.OptState) -> None:
    """For a parameter server, which hands out the params at which gradients are taken and keeps no others."""
    if states_of(state, optax.LookaheadState):
        raise UsageError("A parameter server, as in a3c, cannot use optax.lookahead. Use a2c, or another optimizer.")
    if states_of(state, ScheduleFreeState):
        raise UsageError(
            "A parameter server, as in a3c, would evaluate and save a schedule-free optimizer's training params, "
            "not its average. Use a2c, or another optimizer."
        )


def states_of(state: optax.OptState, kind: Any) -> list[Any]:
    """The outermost states of this class within an optimizer's."""
    return [x for x in jax.tree.leaves(state, is_leaf=lambda x: isinstance(x, kind)) if isinstance(x, kind)]


def _schedule_free(state: optax.OptState, params: Tree) -> list[ScheduleFreeState]:
    found = states_of(state, ScheduleFreeState)
    if any(isinstance(part.z, jax.Array) and not isinstance(params, jax.Array) for part in found):
        raise UsageError("optax.flatten hides a schedule-free optimizer's evaluation params. Use it unflattened.")
    return found


def _where_held(function: Any, held: Tree, params: Tree) -> Tree:
    """`function(held, params)` for each leaf, but for those that `optax.partition` gave to another optimizer."""

    def masked(x: Any) -> bool:
        return isinstance(x, optax.MaskedNode)

    return jax.tree.map(lambda z, x: x if masked(z) else function(z, x), held, params, is_leaf=masked)
