"""Checks that a loss of the user's follows the keywords that the loss which it replaces did."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxrl.core import Float, Objective, Scalar, parts
from jaxrl.errors import UsageError
from jaxrl.wiring.declarations import Reader, conflict, in_loss, uses
from jaxrl.wiring.reads import watched


def own_or_default(n: Any, part: str, default: Objective, keywords: Sequence[str]) -> Objective:
    """The loss that the keyword `part` builds from the networks `n`, or else `default`, which reads `keywords`."""
    uses(part)
    if (build := getattr(n.settings, part)) is None:
        for name in keywords:
            in_loss(name, Reader(keywords))
        return default
    settings, read = watched(n.settings)
    builds = callable(build) and not isinstance(build, Objective)
    if not isinstance(loss := builds and build(dataclasses.replace(n, settings=settings)), Objective):
        raise UsageError(
            f"{part} is a function from the recipe's networks to an Objective: lambda n: rl.ValueLoss(...)."
        )
    for name in keywords:
        follows = keywords if _holds(loss, name, getattr(n.settings, name)) else read
        in_loss(name, Reader(follows, f"your {part} does not take it from n.settings.{name}"))
    for message in _disagreements(loss, default, n):
        conflict(f"In your {part}, {message}")
    return loss


def _holds(loss: Objective, name: str, value: Any) -> bool:
    """Whether the loss was given the same value directly: as a field of that name, or a telling number anywhere."""
    numbers = (abs(x) for x in parts(loss) if isinstance(x, float))
    telling = isinstance(value, float) and value not in (0, 1) and value in numbers
    return telling or any(_equal(getattr(term, name), value) for term, _ in _fields(loss, name))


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


def _equal(first: Any, second: Any) -> bool:
    if isinstance(first, jax.core.Tracer) or isinstance(second, jax.core.Tracer):
        return False
    if any(isinstance(x, np.ndarray | np.number | jax.Array) for x in (first, second)):
        return np.array_equal(first, second)
    return first is second or (isinstance(first, int | float | str | Scalar) and bool(first == second))
