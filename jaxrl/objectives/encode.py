"""Runs any objective on a torso's features."""

import dataclasses
import inspect
from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Apply, Aux, Float, Network, Objective, Transition, Tree, parts, select_rows
from jaxrl.core.objective import Sum
from jaxrl.errors import UsageError
from jaxrl.objectives.checks import OBJECTIVE, check_fields


class Encode(Objective):
    """Replaces `obs` and `next_obs` with a torso's features, then evaluates an objective unchanged.

    Attributes:
        torso: `obs -> features`, or one recurrent step, `obs, carry -> features, carry`. A recurrent torso needs a
            `[T, B]` trajectory whose `extras["carry"]` holds each step's incoming carry, already reset.
        objective: Its networks take features.
        train: Whether the objective's gradient reaches the torso. It never does through `next_obs`.
    """

    torso: Network
    objective: Objective
    _: KW_ONLY
    train: bool = True

    def __post_init__(self) -> None:
        check_fields(self, objective=OBJECTIVE)

    def evaluate(self, apply: Apply, batch: Transition, key: Array) -> tuple[Array, Aux]:
        encoded = encode(apply.for_term(self.torso.name), batch, self.torso, train=self.train)
        return self._inner(self.objective).evaluate(apply, encoded, key)

    def summands(self) -> list[tuple[Float, Objective]]:
        return [(weight, self.replace(objective=x, name=x.name)) for weight, x in self.objective.summands()]

    def default_name(self) -> str:
        return self.objective.name


def encoded(torso: Network, objective: Objective, *, train: bool = True) -> Objective:
    """`objective` with every term in one `Encode` of this torso. A term that is in one already stays as it is."""

    def is_encoded(part: object) -> bool:
        return isinstance(part, Encode) and part.torso.name == torso.name

    def has_encoded(part: object) -> bool:
        return any(map(is_encoded, parts(part)))

    def through(part: Any) -> Any:
        if type(part) is tuple:
            return tuple(map(through, part))
        return encoded(torso, part, train=train) if isinstance(part, Objective) else part

    if not has_encoded(objective):
        return Encode(torso, objective, train=train)
    if is_encoded(objective):
        return objective
    if isinstance(objective, Sum):  # The other terms go into one Encode, so that they share its passes.
        pairs = list(zip(objective.terms, objective.coefficients, strict=True))
        if len(raw := [x for x in pairs if not has_encoded(x[0])]) > 1:
            pairs = [*(x for x in pairs if has_encoded(x[0])), (Sum(*zip(*raw, strict=True)), 1.0)]
            objective = objective.replace(terms=[x[0] for x in pairs], coefficients=[x[1] for x in pairs])
    return objective.replace(**{x.name: through(getattr(objective, x.name)) for x in dataclasses.fields(objective)})


def encode(apply: Apply, batch: Transition, torso: Network, *, train: bool = False) -> Transition:
    """`batch` with features for observations."""
    flat = apply.flat(batch)

    def run(apply: Apply, *inputs: Tree) -> Tree:
        return apply(torso, *inputs) if train else apply.frozen(torso, *inputs)

    def unflatten(features: Tree) -> Tree:
        return jax.tree.map(lambda x: x.reshape(batch.shape + x.shape[1:]), features)

    if not _is_recurrent(torso, batch):
        return batch.replace(
            obs=unflatten(run(apply, flat.obs)), next_obs=unflatten(apply.frozen(torso, flat.next_obs))
        )
    if len(batch.shape) != 2:
        raise UsageError(
            f"The recurrent torso {torso.name!r} needs whole sequences, [T, B]; got the batch shape {batch.shape}. "
            "Shuffle with Epochs(..., sequences=True)."
        )

    def step(apply: Apply, carry: Tree, inputs: tuple[Tree, Tree, Array]) -> tuple[Tree, tuple[Tree, Tree]]:
        obs, recorded, starts = inputs
        features, carry = run(apply, obs, select_rows(starts, recorded, carry))
        return carry, (features, carry)

    spans = batch.extras.get("steps", 1)  # The flags of a transition of several steps are those of its last.
    recorded, starts = batch.extra("carry"), jnp.roll((batch.ended & (spans == 1)) | ~batch.mask, 1, axis=0)
    first = jax.tree.map(lambda x: x[0], recorded)
    _, (features, outgoing) = apply.scan(step, first, (batch.obs, recorded, starts))
    if "steps" in batch.extras:
        last = jnp.arange(len(starts))[:, None] + spans - 1
        outgoing = jax.tree.map(lambda x: x[last, jnp.arange(batch.shape[1])], outgoing)
    # A final observation follows its own episode, so it takes one step from the outgoing carry, never the reset one.
    outgoing = jax.tree.map(lambda x: x.reshape(flat.shape + x.shape[2:]), jax.lax.stop_gradient(outgoing))
    return batch.replace(obs=features, next_obs=unflatten(apply.frozen(torso, flat.next_obs, outgoing)[0]))


def burned_in(apply: Apply, batch: Transition, torso: Network, steps: int) -> Transition:
    """`[T, B]` windows without their first `steps` steps, which only renew the carry (Kapturowski et al. 2019).

    Those that are masked must be copies of the first real one, as `EpisodeRing.window` makes them.
    """

    def step(apply: Apply, carry: Tree, inputs: tuple[Tree, Array]) -> tuple[Tree, None]:
        obs, real = inputs
        return select_rows(real, apply.frozen(torso, obs, carry)[1], carry), None

    early, late = batch[:steps], batch[steps:]
    carry, _ = apply.scan(step, batch[0].extra("carry"), (early.obs, early.mask))
    return late.with_extras(carry=jax.tree.map(lambda x, first: x.at[0].set(first), late.extra("carry"), carry))


def _is_recurrent(torso: Network, batch: Transition) -> bool:
    """A recurrent torso declares a second required argument, the carry. A transformed function declares none."""
    if not callable(torso.fn):
        return "carry" in batch.extras
    parameters = inspect.signature(torso.fn).parameters.values()
    return sum(p.default is p.empty and p.kind != p.VAR_KEYWORD and p.name != "is_training" for p in parameters) > 1
