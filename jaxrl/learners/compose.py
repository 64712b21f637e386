"""Learners in sequence, now and then, or on a changed batch."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Aux, Learner, Metrics, TrainState, Transition, View, parts, read_slot
from jaxrl.learners.checks import LEARNER
from jaxrl.learners.repeat import when_due
from jaxrl.learners.track import Track, TrackReturns
from jaxrl.objectives.checks import COUNT, FUNCTION, check_fields
from jaxrl.settings.rules import Rule


class Chain(Learner):
    """Runs learners in turn on the same batch. Each sees the params that the one before it left.

    `init` first has every learner inside `declare` its targets. Then it initializes those that track moments, which
    the others may read, and then the rest in turn.
    """

    learners: tuple[Learner, ...]

    def __init__(self, *given: Learner, learners: Sequence[Learner] = ()) -> None:
        vars(self)["learners"] = (*given, *learners)
        check_fields(self, learners=Rule("one Learner per argument", lambda xs: all(map(LEARNER.holds, xs))))

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        for part in parts(self.learners):
            train_state = part.declare(train_state) if isinstance(part, Learner) else train_state
        for learner in sorted(self.learners, key=_init_order):
            train_state = learner.init(train_state, batch)
        return train_state

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        report = Aux()
        for index, learner in enumerate(self.learners):
            train_state, aux = learner.update(train_state, batch, jax.random.fold_in(key, index))
            report |= aux
        return train_state, report

    def only_storing(self) -> Learner | None:
        storing = [x for learner in self.learners if (x := learner.only_storing())]
        return Chain(*storing) if storing else None

    def reading_through(self, view: View) -> Learner | None:
        keeps = any(learner.reading_through(view) for learner in self.learners)
        return Chain(*(viewing(learner, view) for learner in self.learners)) if keeps else None


class Every(Learner):
    """Runs a learner on every `period`-th call, as TD3 does its policy and DQN its target copy."""

    learner: Learner
    _: KW_ONLY
    period: int
    name: str = "every"

    def __post_init__(self) -> None:
        check_fields(self, learner=LEARNER, period=COUNT)

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        return self.learner.init(train_state, batch).with_new_slot(self.name, jnp.zeros((), jnp.int32))

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        if self.period == 1:
            return self.learner.update(train_state, batch, key)

        def turn(train_state: TrainState, _: Array) -> tuple[TrainState, Metrics]:
            train_state, aux = self.learner.update(train_state, batch, key)
            return train_state, aux.metrics

        calls = (read_slot(train_state, self.name) + 1) % self.period
        train_state, metrics = when_due(calls == 0, turn, train_state.with_slot(self.name, calls))
        return train_state, Aux(metrics)


class Rewrite(Learner):
    """Gives a learner `rewrite(train_state, batch)` in place of the batch: normalized inputs, say."""

    rewrite: Callable[[TrainState, Transition], Transition]
    learner: Learner

    def __post_init__(self) -> None:
        check_fields(self, rewrite=FUNCTION, learner=LEARNER)

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        return self.learner.init(train_state, self.rewrite(train_state, batch))

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        return self.learner.update(train_state, self.rewrite(train_state, batch), key)

    def only_storing(self) -> Learner | None:
        return around(self, self.learner.only_storing())

    def reading_through(self, view: View) -> Learner | None:
        return around(self, self.learner.reading_through(view))


def _init_order(learner: Learner) -> tuple[bool, bool]:
    """A tracker comes first, then a learner with one inside, and then any other."""
    tracks = [isinstance(part, Track | TrackReturns) for part in parts(learner)]
    return not tracks[0], not any(tracks)


def viewing(learner: Learner, view: View) -> Learner:
    """`learner`, learning from `view(train_state, batch)`. What it keeps for later stays raw."""
    return learner.reading_through(view) or Rewrite(view, learner)


def around(wrapper: Learner, learner: Learner | None) -> Learner | None:
    """`wrapper` with another learner inside, or None if there is none."""
    return wrapper.replace(learner=learner) if learner else None
