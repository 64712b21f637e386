"""Gives optax's optimizers what they need beyond a gradient: the loss, or a second set of params."""

from typing import Any, NamedTuple

import jax
import optax
from optax.contrib import SAMState, ScheduleFreeState

from jaxrl.core import Struct, Tree
from jaxrl.errors import UsageError

_LINE_SEARCH = "value", "grad", "value_fn"
_ONLY_TAKES = {
    optax.ScaleByZoomLinesearchState: _LINE_SEARCH,
    optax.ScaleByBacktrackingLinesearchState: _LINE_SEARCH,
    SAMState: ("grad_fn",),
}
"""By optax's rule an optimizer ignores the extra arguments that it has no use for. Those with these states do not."""


class _Lookahead(NamedTuple):
    """A lookahead optimizer's state, and how far its fast params are from its slow ones."""

    inner: optax.OptState
    lead: Tree


def offer(
    optimizer: optax.GradientTransformation, grads: Tree, state: optax.OptState, params: Tree, **extra: Any
) -> tuple[Tree, optax.OptState]:
    """`optimizer.update`, with the extra arguments if it takes any."""
    for kind, names in _ONLY_TAKES.items():
        if states_of(state, kind):
            extra = {name: x for name, x in extra.items() if name in names}
    if not isinstance(optimizer, Struct):  # optax would take it for one that accepts none.
        optimizer = optax.with_extra_args_support(optimizer)
    try:
        return optimizer.update(grads, state, params, **extra)
    except UsageError:
        raise
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"The optimizer could not take a step: {error}. It was offered the extra arguments {sorted(extra)}, and "
            "must accept those that it does not use with **extra_args. Minimize offers the loss; a parameter server, "
            "as in a3c, has only gradients."
        ) from error


def adapted(optimizer: optax.GradientTransformation) -> optax.GradientTransformationExtraArgs:
    """`optimizer` over one set of params, given `value_fn` under each name that optax has for it."""

    def init(params: Tree) -> optax.OptState:
        state = optimizer.init(params)
        if any(x.cache is not None for x in states_of(state, SAMState)):
            raise UsageError(
                "optax.contrib.sam leaves perturbed params between its steps, which the agent would act on. Give it "
                "opaque_mode=True."
            )
        return _Lookahead(state, optax.tree.zeros_like(params)) if states_of(state, optax.LookaheadState) else state

    def update(grads: Tree, state: Any, params: Tree, *, value_fn: Any, **extra: Any) -> tuple[Tree, optax.OptState]:
        extra |= {"grad": grads, "value_fn": value_fn, "obj_fn": value_fn}
        extra["grad_fn"] = lambda params, _: jax.grad(value_fn)(params)
        if isinstance(state, _Lookahead):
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
