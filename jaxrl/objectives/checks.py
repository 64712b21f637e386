"""Checks of an objective's fields when it is built, and of shapes when it is traced."""

import dataclasses
import typing
from collections.abc import Sequence
from numbers import Real
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Network, Objective, Scalar, Struct, Transition, Tree, parts
from jaxrl.errors import UsageError
from jaxrl.settings.rules import Rule

Critics: TypeAlias = Network | Sequence[Network]

POSITIVE = Rule("a number above 0", lambda x: x > 0, kind=float)
NON_NEGATIVE = Rule("a number of at least 0", kind=float, low=0)
FRACTION = Rule("a number from 0 to 1", kind=float, low=0, high=1)
COUNT = Rule("an integer of at least 1", kind=int, low=1)
OBJECTIVE = Rule("an Objective", kind=Objective)
FUNCTION = Rule("a function", callable)
TRANSFORM = Rule(
    "None or a pair of functions, (transform, inverse)",
    lambda x: x is None or (isinstance(x, Sequence) and len(x) == 2 and all(map(callable, x))),
)

_NETWORK = Rule("a Network", kind=Network)
_CRITICS = Rule(
    "a Network or a non-empty sequence of them",
    lambda x: _NETWORK.holds(x) or (isinstance(x, list | tuple) and bool(x) and all(map(_NETWORK.holds, x))),
)


def check_fields(objective: Struct, /, **rules: Rule) -> None:
    """Refuses a field that breaks its rule, or that is annotated as `Network` or `Critics` and is not."""
    for field in dataclasses.fields(objective):
        rule = rules.get(field.name) or {Network: _NETWORK, Critics: _CRITICS}.get(field.type)
        value = getattr(objective, field.name)
        if rule and not (rule.holds(value) and (rule.kind is not float or _stands_for_number(value, field.type))):
            raise UsageError(f"{type(objective).__name__} got {field.name}={value!r}; give {rule.expected}.")


def _stands_for_number(value: object, annotation: object) -> bool:
    """None and a learned number do so only in a field whose annotation has them."""
    allowed = typing.get_args(annotation)
    if isinstance(value, Network):
        return Scalar in allowed
    return type(None) in allowed if value is None else is_number(value)


def is_number(value: object) -> bool:
    """Whether it is a number or an array, which may be traced."""
    return isinstance(value, Real | np.ndarray | Array)


def check_actions(network: Network, produced: Tree, expected: Tree) -> None:
    """Refuses actions of another shape than the batch's, which would broadcast silently."""
    produced, expected = jax.tree.map(jnp.shape, (produced, expected))
    if produced != expected:
        raise UsageError(
            f"Network {network.name!r} gives actions of shape {produced}, but the batch's have shape {expected}. "
            "Make them the same: [B] for one discrete action, [B, D] for continuous ones."
        )


def sequence_networks(*wholes: object) -> list[Network]:
    """The networks in them that read `[B, T]` whole."""
    return [x for x in parts(wholes) if isinstance(x, Network) and x.batch_axes == 2]


def require_steps(reader: str, *wholes: object) -> None:
    """Refuses a network that reads `[B, T]` where batches are `[T, B]`. It would take environments for time."""
    for network in sequence_networks(*wholes):
        raise UsageError(
            f"Network {network.name!r} reads sequences [B, T], and {reader} works on trajectories [T, B]. Give your "
            "batches to an objective, Minimize or Epochs. For an agent with memory, use recurrent= and a core."
        )


def sample_extra(batch: Transition, name: str) -> Array:
    """`batch.extra(name)`, which must be one number per sample."""
    value = batch.extra(name)
    if jnp.shape(value) != batch.shape:
        raise UsageError(
            f"extras[{name!r}] has shape {jnp.shape(value)}; expected one value per sample, {batch.shape}."
        )
    return value
