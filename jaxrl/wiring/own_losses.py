"""Checks that a loss of the user's follows the keywords that the loss which it replaces did."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.core.errors import UsageError
from jaxrl.core.network import Scalar
from jaxrl.core.objective import Objective, Sum
from jaxrl.core.struct import Struct, parts
from jaxrl.core.types import Float
from jaxrl.wiring.declarations import conflict, in_loss, uses


def own_or_default(n: Any, part: str, default: Objective, keywords: Sequence[str]) -> Objective:
    """The loss that the keyword `part` builds from the networks `n`, or else `default`, which reads `keywords`."""
    uses(part)
    if (build := getattr(n.settings, part)) is None:
        in_loss(*keywords, unless="")
        return default
    if isinstance(build, Objective) or not callable(build) or not isinstance(loss := build(n), Objective):
        raise UsageError(
            f"{part} is a function from the recipe's networks to an Objective: lambda n: rl.ValueLoss(...)."
        )
    for name in keywords:
        follows = _holds(loss, name, getattr(n.settings, name)) or _follows(build, n, name, loss)
        in_loss(name, unless="" if follows else f"your {part} does not take it from n.settings.{name}")
    for message in _disagreements(loss, default, n):
        conflict(f"In your {part}, {message}")
    return loss


def _holds(loss: Objective, name: str, value: Any) -> bool:
    """Whether the loss was given the same value directly, as a field of that name or as a weight."""
    weights = [x for term in parts(loss) if isinstance(term, Sum) for x in term.coefficients]
    weighs = isinstance(value, float) and value != 1 and any(_equal(abs(x), value) for x in weights)
    return weighs or any(_equal(getattr(term, name), value) for term, _ in _fields(loss, name))


def _follows(build: Callable[[Any], Objective], n: Any, name: str, loss: Objective) -> bool:
    """Whether another value of the keyword gives another loss."""
    settings, value = copy.copy(n.settings), getattr(n.settings, name)
    rule = settings.rules()[name]
    if rule.choices:
        vars(settings)[name] = next((x for x in rule.choices if x != value), value)
    else:
        vars(settings)[name] = not value if rule.kind is bool else (value or 0) + 1
    try:
        before, after = _contents(loss), _contents(build(dataclasses.replace(n, settings=settings)))
    except UsageError:  # The value reached a field that does not take it.
        return True
    return len(before) != len(after) or not all(map(_equal, before, after))


def _disagreements(loss: Objective, default: Objective, n: Any) -> Iterator[str]:
    """The rest of the agent goes on using the discount and the learned coefficients, so a loss may not forget them."""
    for name in ("gamma", "alpha", "beta", "target_kl"):
        source = name if name in ("alpha", "beta") else f"settings.{name}"
        for ours, declared in list(_fields(default, name))[:1]:
            wanted = getattr(ours, name)
            # Another objective's alpha or beta, which cannot be learned, is something else.
            own = [x for x in _fields(loss, name) if declared.type != Float | Scalar or x[1].type == declared.type]
            if isinstance(wanted, jax.core.Tracer) or any(_equal(getattr(term, name), wanted) for term, _ in own):
                continue
            summed = name == "gamma" and getattr(n.settings, "n_step", 1) > 1
            for term, field in own:
                value = getattr(term, name)
                if isinstance(value, float) and (summed or value == field.default):
                    actual = f"learns its {name}" if isinstance(wanted, Scalar) else f"has {name}={wanted}"
                    found = f"{type(term).__name__} has {name}={value}"
                    yield f"{found}, but the agent {actual}. Give it {name}=n.{source}."


def _fields(loss: Objective, name: str) -> Iterator[tuple[Objective, dataclasses.Field]]:
    terms = (x for x in parts(loss) if isinstance(x, Objective))
    return ((term, field) for term in terms for field in dataclasses.fields(term) if field.name == name)


def _contents(loss: Objective) -> list[Any]:
    """A function counts by its name, since each call may define it anew."""
    own = (type(x) if isinstance(x, Struct | tuple) else x for x in parts(loss))
    return [getattr(x, "__qualname__", type(x)) if callable(x) else x for x in own]


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, jax.core.Tracer) or isinstance(second, jax.core.Tracer):
        return False
    if isinstance(first, np.ndarray | jax.Array) or isinstance(second, np.ndarray | jax.Array):
        return np.array_equal(first, second)
    return first is second or (isinstance(first, int | float | str | Scalar) and bool(first == second))
