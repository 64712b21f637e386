"""Shows one term of a loss a batch of its own."""

from collections.abc import Callable

from jax import Array

from jaxrl.core import Apply, Aux, Float, Objective, Transition
from jaxrl.objectives.checks import FUNCTION, check_fields


class Relabel(Objective):
    """Evaluates an objective on `relabel(batch)`. Under `Encode`, that function sees the features.

    Attributes:
        relabel: `batch -> batch`, in the caller's batch shape. It may add extras or narrow the mask.
    """

    relabel: Callable[[Transition], Transition]
    objective: Objective

    def __post_init__(self) -> None:
        check_fields(self, relabel=FUNCTION)

    def evaluate(self, apply: Apply, batch: Transition, key: Array) -> tuple[Array, Aux]:
        return self._inner(self.objective).evaluate(apply, self.relabel(batch), key)

    def summands(self) -> list[tuple[Float, Objective]]:
        return [(weight, self.replace(objective=x, name=x.name)) for weight, x in self.objective.summands()]

    def default_name(self) -> str:
        return self.objective.name
