"""Adds a bonus for surprise to the reward."""

from collections.abc import Callable
from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Aux, Float, Learner, Objective, TrainState, Transition, masked_mean, read_slot
from jaxrl.learners.checks import LEARNER
from jaxrl.objectives.checks import NON_NEGATIVE, OBJECTIVE, check_fields
from jaxrl.ops.moments import Moments


class Curious(Learner):
    """Runs a learner on `reward + weight * L_F` (Pathak et al. 2017, eq. 6), and reports `curiosity/bonus`.

    It does not train the model: chain a `Minimize` of the same objective after it.

    Attributes:
        icm: An `ICM`, or any objective that reports a `forward` error for each sample.
        relative: Divides `L_F` by its mean so far. Learned features have no fixed scale, and this gives the bonus one.
        view: `train_state, batch -> batch`, for a model that reads something other than the raw batch.
    """

    icm: Objective
    learner: Learner
    _: KW_ONLY
    weight: Float = 0.01
    relative: bool = True
    view: Callable[[TrainState, Transition], Transition] | None = None
    name: str = "curiosity"

    def __post_init__(self) -> None:
        check_fields(self, icm=OBJECTIVE, learner=LEARNER, weight=NON_NEGATIVE)

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        return self.learner.init(train_state, batch).with_new_slot(self.name, Moments.empty())

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        model_key, key = jax.random.split(key)
        seen = self.view(train_state, batch) if self.view else batch
        _, report = self.icm(train_state.params, seen, model_key, train_state.state)
        surprise = jax.lax.stop_gradient(report.per_sample[f"{self.icm.name}/forward"])
        moments = read_slot(train_state, self.name).add(surprise, batch.mask)
        bonus = jnp.where(batch.mask, self.weight * surprise / (moments.mean + 1e-12 if self.relative else 1), 0)
        train_state, rewarded = train_state.with_slot(self.name, moments), batch.replace(reward=batch.reward + bonus)
        train_state, aux = self.learner.update(train_state, rewarded, key)
        return train_state, aux | Aux({f"{self.name}/bonus": masked_mean(bonus, batch.mask)})

    def only_storing(self) -> Learner | None:
        return self.learner.only_storing()  # The model has seen nothing yet, so a bonus would be noise.
