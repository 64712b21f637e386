"""Limits the value of another objective."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array

from jaxrl.core import Apply, Aux, Float, Objective, Transition
from jaxrl.objectives.checks import OBJECTIVE, POSITIVE, check_fields


class Clamp(Objective):
    """`clip(loss, -limit, limit)` of the scalar loss, as in RELAAX.

    The gradient is 0 whenever the clamp acts, which it reports as `active`. Clipping the gradient's norm is
    usually the better guard.

    Attributes:
        objective: Any objective. Its own reports are kept, unclamped.
        limit: The largest magnitude of the loss.
    """

    objective: Objective
    _: KW_ONLY
    limit: Float

    def __post_init__(self) -> None:
        check_fields(self, objective=OBJECTIVE, limit=POSITIVE)

    def evaluate(self, apply: Apply, batch: Transition, key: Array) -> tuple[Array, Aux]:
        loss, aux = self._inner(self.objective).evaluate(apply, batch, key)
        clamped = jnp.clip(loss, -self.limit, self.limit)
        return clamped, aux | Aux(self._prefixed({"loss": clamped, "active": (clamped != loss).astype(loss.dtype)}))
