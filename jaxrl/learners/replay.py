"""Experience replay, uniform or prioritized."""

from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.errors import UsageError
from jaxrl.core.learner import Learner, TrainState
from jaxrl.core.summaries import Aux
from jaxrl.core.transition import Transition
from jaxrl.core.types import Float, Metrics, Tree
from jaxrl.learners.repeat import repeat
from jaxrl.memory import Ring, SumTree


class Replay(Learner):
    """Stores each batch's real transitions, then runs a learner on `updates` batches sampled from the store.

    Attributes:
        warmup: How many steps are given to it before it starts to learn.
        prioritized: Sample in proportion to `|td_error| ** priority_exponent` (Schaul et al. 2016), where the
            error is the learner's per-sample report. New transitions get the highest priority so far.
        importance_exponent: The `weight` extra is `probability ** -importance_exponent`, over its batch maximum.
    """

    learner: Learner
    _: KW_ONLY
    capacity: int = 1_000_000
    batch_size: int = 256
    warmup: int = 0
    updates: int = 1
    prioritized: bool = False
    priority_exponent: Float = 0.6
    importance_exponent: Float = 0.4
    name: str = "replay"

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        ring = Ring.empty(_rows(batch), self.capacity)
        slot, sample = {"ring": ring, "seen": jnp.zeros((), jnp.uint32)}, ring.read(jnp.zeros(self.batch_size, int))
        if self.prioritized:
            slot |= {"priorities": SumTree.empty(self.capacity), "highest": jnp.ones(())}
            sample = sample.with_extras(weight=jnp.ones(self.batch_size))
        return self.learner.init(train_state, sample).with_new_slot(self.name, slot)

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        slot = self._stored(train_state.slots[self.name], batch)
        ring = slot.pop("ring")

        def turn(carry: tuple[TrainState, Tree], index: Array) -> tuple[tuple[TrainState, Tree], Metrics]:
            train_state, slot = carry
            sample_key, learn_key = jax.random.split(jax.random.fold_in(key, index))
            positions = slot.get("priorities", ring).sample(sample_key, self.batch_size)
            sample = ring.read(positions)
            if self.prioritized:
                priority = slot["priorities"].get(positions)
                sample = sample.with_extras(weight=(jnp.min(priority) / priority) ** self.importance_exponent)
            train_state, aux = self.learner.update(train_state, sample, learn_key)
            return (train_state, self._reprioritized(slot, positions, aux) if self.prioritized else slot), aux.metrics

        # The ring stays out of the loop's carry, where vmap would select between two copies of it.
        ready = (slot["seen"] >= self.warmup) & (ring.size > 0)
        carry = train_state.with_slot(self.name, ()), slot
        (train_state, slot), metrics = repeat(turn, carry, jnp.where(ready, self.updates, 0))
        return train_state.with_slot(self.name, slot | {"ring": ring}), Aux(metrics)

    def _stored(self, slot: Tree, batch: Transition) -> Tree:
        ring, mask = slot["ring"], batch.mask.ravel()
        slot = slot | {"ring": ring.add(_rows(batch), mask), "seen": jnp.minimum(slot["seen"] + mask.size, self.warmup)}
        if self.prioritized:
            positions = ring.positions(mask)
            slot["priorities"] = slot["priorities"].set(positions, slot["highest"], positions < self.capacity)
        return slot

    def _reprioritized(self, slot: Tree, positions: Array, aux: Aux) -> Tree:
        errors = [x for name, x in aux.per_sample.items() if name.endswith("/td_error")]
        if not errors:
            raise UsageError(f"Prioritized replay needs a loss that reports 'td_error'; got {sorted(aux.per_sample)}.")
        priority = (jnp.abs(errors[0]) + 1e-6) ** self.priority_exponent
        highest = jnp.maximum(slot["highest"], jnp.max(priority))
        return slot | {"priorities": slot["priorities"].set(positions, priority), "highest": highest}


def _rows(batch: Transition) -> Transition:
    return batch.replace(extras={name: x for name, x in batch.extras.items() if name != "mask"}).flatten()
