"""The rules for learners' fields, and for the batches that need a time axis."""

from jaxrl.core import Learner, Transition
from jaxrl.errors import UsageError
from jaxrl.learners.minimize import terms
from jaxrl.objectives.checks import require_steps
from jaxrl.settings.rules import Rule

LEARNER = Rule("a Learner, such as Minimize(objective, optimizer)", lambda x: isinstance(x, Learner))


def require_trajectory(learner: Learner, batch: Transition) -> None:
    """Refuses a batch whose axes are not time and environment."""
    require_steps(type(learner).__name__, *terms(learner), learner)
    if len(batch.shape) != 2:
        raise UsageError(
            f"{type(learner).__name__} needs a trajectory with axes [T, B]; got the batch shape {batch.shape}."
        )
