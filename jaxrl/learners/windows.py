"""Learners that remember the last few steps of each environment."""

from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Aux, Float, Learner, TrainState, Transition, read_slot, same_rows
from jaxrl.learners.checks import LEARNER, require_trajectory
from jaxrl.objectives.checks import COUNT, FRACTION, check_fields
from jaxrl.settings.rules import Rule
from jaxrl.views import RewardSum


class _Window(Learner):
    """Keeps the last `_memory` steps in a slot, and shows its learner a `_view` of them with each new batch."""

    learner: Learner
    _: KW_ONLY
    steps: int
    name: str

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        require_trajectory(self, batch)
        batch = batch.with_extras(mask=batch.mask)
        past = jax.tree.map(lambda x: jnp.zeros((self._memory, *x.shape[1:]), x.dtype), batch)
        return self.learner.init(train_state, self._view(_joined(past, batch))).with_new_slot(self.name, past)

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        path = _joined(read_slot(train_state, self.name), batch.with_extras(mask=batch.mask))
        return self.learner.update(train_state.with_slot(self.name, path[batch.shape[0] :]), self._view(path), key)

    @property
    def _memory(self) -> int:
        return self.steps

    def _view(self, path: Transition) -> Transition:
        return path


class Recent(_Window):
    """Runs a learner on each `[T, B]` trajectory with the `steps` steps before it: a replay of whole paths.

    Until that many have passed, the missing ones are masked.
    """

    _: KW_ONLY
    name: str = "recent"

    def __post_init__(self) -> None:
        steps = Rule("an integer of at least 0", lambda x: isinstance(x, int) and x >= 0)
        check_fields(self, learner=LEARNER, steps=steps)


class NStep(_Window):
    """Runs a learner on transitions that span up to `steps` steps. They reach it `steps - 1` steps late.

    They are those of the view `RewardSum`, which does the same for a replay.
    """

    _: KW_ONLY
    gamma: Float = 0.99
    signals: tuple[str, ...] = ()
    name: str = "n_step"

    def __post_init__(self) -> None:
        check_fields(self, learner=LEARNER, steps=COUNT, gamma=FRACTION)

    @property
    def _memory(self) -> int:
        return self.steps - 1

    def _view(self, path: Transition) -> Transition:
        return RewardSum(self.steps, gamma=self.gamma, signals=self.signals).summed(path)


def _joined(past: Transition, batch: Transition) -> Transition:
    """One path. Where `batch` does not pick up where `past` left off, as after a restart, `past` is truncated."""
    if not past.shape[0]:
        return batch
    continues = same_rows(past[-1].next_obs, batch[0].obs)
    past = past.replace(truncated=past.truncated.at[-1].max(~continues & ~past.terminated[-1]))
    return jax.tree.map(lambda x, y: jnp.concatenate([x, y]), past, batch)
