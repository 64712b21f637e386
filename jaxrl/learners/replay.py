"""Experience replay, uniform or prioritized."""

import functools
import logging
from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Aux, Float, Learner, Metrics, TrainState, Transition, Tree, View, read_slot
from jaxrl.core.sharding import device_count
from jaxrl.errors import UsageError
from jaxrl.learners.checks import LEARNER, require_trajectory
from jaxrl.learners.compose import Chain, viewing
from jaxrl.learners.minimize import terms
from jaxrl.learners.repeat import once_ready
from jaxrl.memory import FrameRing, Ring, SumTree
from jaxrl.objectives.checks import COUNT, NON_NEGATIVE, check_fields

logger = logging.getLogger("jaxrl")


class Sample(NamedTuple):
    """A batch, where it was read, and what reading reports. The position `capacity` stands for one with no priority."""

    batch: Transition
    positions: Array
    report: Metrics
    priorities: Array | None


class Replay(Learner):
    """Stores each batch's real transitions, then runs a learner on `updates` batches sampled from the store.

    Attributes:
        warmup: How many steps are given to it before it starts to learn.
        prioritized: Sample in proportion to `|td_error| ** priority_exponent` (Schaul et al. 2016), where the
            error is the learner's per-sample report. New transitions get the highest priority so far.
        importance_exponent: The `weight` extra is `probability ** -importance_exponent`, over its batch mean.
            Below 1, large errors stay overweighted, so rare rewards are overvalued.
        share_frames: Store an observation once, not as both `obs` and `next_obs`, which halves the memory for images.
            Batches must be `[T, B]` trajectories. The first `span` steps of an episode count twice toward `capacity`.
        span: How many steps a transition covers, if an `NStep` comes before. Only `share_frames` needs to know.
    """

    learner: Learner
    _: KW_ONLY
    capacity: int = 1_000_000
    batch_size: int = 256
    warmup: int = 0
    updates: int = 1
    prioritized: bool = False
    priority_exponent: Float = 0.6
    importance_exponent: Float = 1.0
    share_frames: bool = False
    span: int = 1
    name: str = "replay"

    def __post_init__(self) -> None:
        counts = dict.fromkeys(("capacity", "batch_size", "updates", "span"), COUNT)
        amounts = dict.fromkeys(("warmup", "priority_exponent", "importance_exponent"), NON_NEGATIVE)
        check_fields(self, learner=LEARNER, **counts, **amounts)

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        ring = self._empty(batch.unmasked())
        slot: Tree = {"ring": ring, "seen": jnp.zeros((), jnp.uint32)}
        sample = self._example(ring)
        if self.prioritized:
            slot |= {"priorities": SumTree.empty(self.capacity), "highest": jnp.ones(())}
            sample = sample.with_extras(weight=jnp.ones(sample.shape))
        return self.learner.init(train_state, sample).with_new_slot(self.name, slot)

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        slot = self._stored(read_slot(train_state, self.name), batch)
        ring = slot.pop("ring")
        self._check_split(ring)

        def turn(carry: tuple[TrainState, Tree], index: Array) -> tuple[tuple[TrainState, Tree], Metrics]:
            train_state, slot = carry
            sample_key, learn_key = jax.random.split(jax.random.fold_in(key, index))
            sample = self._sampled(slot, ring, sample_key)
            batch = self._weighted(slot, sample) if self.prioritized else sample.batch
            train_state, aux = self.learner.update(train_state, batch, learn_key)
            slot = self._reprioritized(slot, sample, aux) if self.prioritized else slot
            return (train_state, slot), aux.metrics | sample.report

        # The ring stays out of the loop's carry, where vmap would select between two copies of it.
        ready = (slot["seen"] >= self.warmup) & (ring.size > 0)
        carry = train_state.with_slot(self.name, ()), slot
        (train_state, slot), metrics = once_ready(ready, turn, carry, self.updates)
        return train_state.with_slot(self.name, slot | {"ring": ring}), Aux(metrics)

    def only_storing(self) -> Learner | None:
        return _Store(self.replace(learner=Chain())) if self.name == "replay" else None

    def reading_through(self, view: View) -> Learner:
        return self.replace(learner=viewing(self.learner, view))

    # A replay with another kind of ring overrides the next five.
    def _empty(self, batch: Transition) -> Any:
        if not self.share_frames:
            return Ring.empty(batch.flatten(), self.capacity)
        require_trajectory(self, batch)
        return FrameRing.empty(batch, self.capacity, self.span)

    def _example(self, ring: Any) -> Transition:
        return ring.read(jnp.zeros(self.batch_size, int))

    def _added(self, ring: Any, batch: Transition, *, recorded: bool) -> tuple[Any, Array, Array | bool]:
        """The ring, the rows that changed or else `capacity`, and which of those hold a transition."""
        if self.share_frames:
            return ring.add(batch.unmasked(), batch.mask)
        return ring.add(batch.unmasked().flatten(), batch.mask.ravel()), ring.positions(batch.mask.ravel()), True

    def _sampled(self, slot: Tree, ring: Any, key: Array) -> Sample:
        n = self.batch_size
        positions, priorities = slot["priorities"].draw(key, n) if self.prioritized else (ring.sample(key, n), None)
        return Sample(ring.read(positions), positions, {}, priorities)

    def _error(self, errors: Array, batch: Transition) -> Array:
        """That of each position."""
        return errors

    def _check_split(self, ring: Any) -> None:
        # Padding would let any size be split, but a checkpoint's shapes must not depend on the number of devices.
        devices = device_count()
        if isinstance(ring, FrameRing) and ring.frames.capacity % devices:
            _warn_of_copies(ring.frames.capacity, devices, "capacity and num_envs multiples")
        elif self.capacity % devices:
            _warn_of_copies(self.capacity, devices, "capacity a multiple")

    def _stored(self, slot: Tree, batch: Transition, *, recorded: bool = False) -> Tree:
        ring, positions, real = self._added(slot["ring"], batch, recorded=recorded)
        seen = slot["seen"] if recorded else jnp.minimum(slot["seen"] + batch.reward.size, self.warmup)
        slot = slot | {"ring": ring, "seen": seen}
        if self.prioritized:  # A priority of 0 hides the rows that hold only a frame.
            slot["priorities"] = slot["priorities"].set(positions, real * slot["highest"], positions < self.capacity)
        return slot

    def _weighted(self, slot: Tree, sample: Sample) -> Transition:
        assert sample.priorities is not None
        ranked, priority = sample.positions < self.capacity, sample.priorities
        weight = (jnp.min(priority, where=ranked, initial=jnp.inf) / priority) ** self.importance_exponent
        weight /= jnp.mean(weight, where=ranked)
        return sample.batch.with_extras(weight=jnp.broadcast_to(jnp.where(ranked, weight, 1), sample.batch.shape))

    def _reprioritized(self, slot: Tree, sample: Sample, aux: Aux) -> Tree:
        critics_first = sorted(terms(self.learner), key=lambda term: not term.fits_values)
        names = ["td_error", *(f"{term.name}/td_error" for term in critics_first)]
        if not (errors := [aux.per_sample[name] for name in names if name in aux.per_sample]):
            raise UsageError(
                "Prioritized replay needs a loss that reports 'td_error', or a learner that reports it per sample "
                f"under exactly that name; got {sorted(aux.per_sample)}."
            )
        priority = (self._error(jnp.abs(errors[0]), sample.batch) + 1e-6) ** self.priority_exponent
        priorities = slot["priorities"].set(sample.positions, priority, sample.positions < self.capacity)
        return slot | {"priorities": priorities, "highest": jnp.maximum(slot["highest"], jnp.max(priority))}


class _Store(Learner):
    """Only stores, and counts nothing toward the warm-up."""

    replay: Replay

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        name = self.replay.name
        return train_state.with_slot(name, self.replay._stored(train_state.slots[name], batch, recorded=True)), Aux()


@functools.cache  # An update is traced several times.
def _warn_of_copies(rows: int, devices: int, remedy: str) -> None:
    message = "Replay has %s rows, which %d devices do not divide, so each holds them all. To split it, make %s of %d."
    logger.warning(message, f"{rows:,}", devices, remedy, devices)
