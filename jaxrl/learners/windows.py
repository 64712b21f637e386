"""Learners that remember the last few steps of each environment."""

from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Aux, Float, Learner, TrainState, Transition, View, read_slot, same_rows, select_rows
from jaxrl.learners.checks import LEARNER, require_trajectory
from jaxrl.learners.compose import around, viewing
from jaxrl.objectives.checks import COUNT, FRACTION, check_fields
from jaxrl.settings.rules import Rule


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

    def reading_through(self, view: View) -> Learner:
        return self.replace(learner=viewing(self.learner, view))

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

    Each has the discounted sum of its rewards, the `next_obs` and flags of its last step, and its length in the
    extra `steps`. None crosses the end of an episode. If the steps have the extra `entropy`, the policy's at `obs`,
    its discounted sum over all but the first becomes `window_entropy`, which the soft critics' losses pay.
    """

    _: KW_ONLY
    gamma: Float = 0.99
    name: str = "n_step"

    def __post_init__(self) -> None:
        check_fields(self, learner=LEARNER, steps=COUNT, gamma=FRACTION)

    def only_storing(self) -> Learner | None:
        return around(self, self.learner.only_storing())

    @property
    def _memory(self) -> int:
        return self.steps - 1

    def _view(self, path: Transition) -> Transition:
        return spanning(path, self.steps, self.gamma)


def spanning(path: Transition, steps: int, gamma: Float) -> Transition:
    """`NStep`'s transitions, from each step of a path but its last `steps - 1`."""
    length = path.shape[0] - (steps - 1)
    window = path[:length].with_extras(steps=jnp.ones((length, path.shape[1]), jnp.int32))
    if soft := "entropy" in path.extras:
        window = window.with_extras(window_entropy=jnp.zeros(window.shape))
    for k in range(1, steps):
        step = path[k : k + length]
        longer = window.replace(
            reward=window.reward + gamma**k * step.reward,
            next_obs=step.next_obs,
            terminated=step.terminated,
            truncated=step.truncated,
        ).with_extras(steps=window.extras["steps"] + 1)
        if soft:
            entropy = window.extras["window_entropy"] + gamma**k * step.extras["entropy"]
            longer = longer.with_extras(window_entropy=entropy)
        window = select_rows(~window.ended & step.mask & (window.extras["steps"] == k), longer, window)
    return window


def _joined(past: Transition, batch: Transition) -> Transition:
    """One path. Where `batch` does not pick up where `past` left off, as after a restart, `past` is truncated."""
    if not past.shape[0]:
        return batch
    continues = same_rows(past[-1].next_obs, batch[0].obs)
    past = past.replace(truncated=past.truncated.at[-1].max(~continues & ~past.terminated[-1]))
    return jax.tree.map(lambda x, y: jnp.concatenate([x, y]), past, batch)
