"""Gives a learner's replay and running moments a data set, with no gradient step."""

import dataclasses
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.learner import Learner, TrainState
from jaxrl.core.summaries import Aux
from jaxrl.core.transition import Transition
from jaxrl.learners.compose import Chain, Rewrite
from jaxrl.learners.curious import Curious
from jaxrl.learners.replay import Replay
from jaxrl.learners.track import Track, TrackReturns
from jaxrl.learners.windows import NStep

_BLOCK = 1024
"""About how many transitions pass at once, which bounds the memory for images."""


def prefill(learner: Learner, train_state: TrainState, data: Transition, width: int) -> TrainState:
    """The state after the `[N]` transitions have come in as `width` environments' worth. The clock stays."""
    passive, size, data = _passive(learner), data.shape[0], jax.tree.map(jnp.asarray, data)
    length, rows = -(-size // width), max(min(size, _BLOCK) // width, 1)
    # Padding follows the data, to push out the transitions that an NStep still holds.
    blocks = -(-(length + sum(x.steps for x in _parts(passive) if isinstance(x, NStep))) // rows)

    def turn(block: Array, train_state: TrainState) -> TrainState:
        time = block * rows + jnp.arange(rows)[:, None]
        index = time + length * jnp.arange(width)
        batch, real = data[jnp.minimum(index, size - 1)], (time < length) & (index < size)
        batch = batch.replace(truncated=batch.truncated | (~batch.terminated & (time >= length - 1)))
        return passive.update(train_state, batch.with_extras(mask=real), jax.random.key(0))[0]

    return jax.lax.fori_loop(0, blocks, turn, train_state)


def filled_replay(learner: Learner) -> Replay | None:
    """The replay that `prefill` reaches, if there is one."""
    return next((x for x in _parts(_passive(learner)) if isinstance(x, Replay)), None)


class _Store(Replay):
    """Only stores, and counts nothing toward the warm-up."""

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        slot = train_state.slots[self.name]
        return train_state.with_slot(self.name, self._stored(slot, batch) | {"seen": slot["seen"]}), Aux()


def _passive(learner: Learner) -> Learner:
    """The parts of `learner` that remember experience, without those that learn from it."""
    match learner:
        case Track() | TrackReturns():
            return learner
        case Replay(name="replay"):
            return _Store(**{field.name: getattr(learner, field.name) for field in dataclasses.fields(Replay)})
        case Chain():
            return Chain(*map(_passive, learner.learners))
        case NStep() | Rewrite():
            inner = _passive(learner.learner)
            return learner.replace(learner=inner) if any(not isinstance(x, Chain) for x in _parts(inner)) else inner
        case Curious():  # Its model has seen nothing yet, so a bonus would be noise.
            return _passive(learner.learner)
    return Chain()


def _parts(passive: Learner) -> Iterator[Learner]:
    yield passive
    if isinstance(passive, Chain | NStep | Rewrite):
        for inner in passive.learners if isinstance(passive, Chain) else [passive.learner]:
            yield from _parts(inner)
