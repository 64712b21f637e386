"""The two ways in which replay keeps its steps. Each works on a dict of buffers, which is part of replay's slot."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Float, Struct, Transition
from jaxrl.memory import EpisodeRing, Ring, SumTree
from jaxrl.memory.successors import Successors
from jaxrl.views.mix import dealt

Buffers = dict[str, Any]


class StepStore(Struct):
    """A row for each step, with both its observations, which is the quickest to write and to read.

    Attributes:
        linked: Whether it keeps the order of the steps, so that it can read on from one.
    """

    capacity: int
    linked: bool

    def empty(self, batch: Transition) -> Buffers:
        order = {"successors": Successors.empty(self.capacity, batch.shape[1])} if self.linked else {}
        return {"ring": Ring.empty(batch.unmasked().flatten(), self.capacity)} | order

    def added(self, held: Buffers, batch: Transition, *, recorded: bool) -> tuple[Buffers, Array, Array | bool]:
        """The buffers, the rows that changed or else the ring's capacity, and which of those hold a step."""
        ring, mask = held["ring"], batch.mask.ravel()
        added = {"ring": ring.add(batch.unmasked().flatten(), mask if "mask" in batch.extras else None)}
        positions = ring.positions(mask)
        if self.linked:
            added["successors"] = held["successors"].add(added["ring"], batch, positions.reshape(batch.shape))
        return added, positions, True

    def draw(self, held: Buffers, tree: SumTree | None, key: Array, n: int) -> tuple[Array, Array]:
        """Positions, and their priorities. A row that was drawn without one has 0."""
        return tree.draw(key, n) if tree else (held["ring"].sample(key, n), jnp.zeros(n))

    def window(self, held: Buffers, positions: Array, before: int, length: int) -> Transition:
        ring = held["ring"]
        return held["successors"].window(ring, positions, length) if self.linked else ring.read(positions)[None]


class EpisodeStore(Struct):
    """Each observation once, in an `EpisodeRing`, which can read anywhere in an episode.

    Attributes:
        margin: Rows for each environment beyond the capacity.
        first: How many times as often an episode's first step is drawn.
        data_fraction: The share that is drawn from a second set of lanes, which hold recorded data.
    """

    capacity: int
    margin: int = 0
    first: int = 1
    data_fraction: Float | None = None

    def empty(self, batch: Transition) -> Buffers:
        ring = EpisodeRing.empty(batch.unmasked(), self.capacity + self.margin * batch.shape[1])
        lanes = jnp.pad(ring.lengths, (0, len(ring.lengths)))
        return {"ring": ring if self.data_fraction is None else ring.divided(lanes)}

    def added(self, held: Buffers, batch: Transition, *, recorded: bool) -> tuple[Buffers, Array, Array | bool]:
        ring, length = held["ring"], batch.shape[0]
        fresh, kept = self._lanes(ring)
        if recorded and self.data_fraction is not None:
            return {"ring": ring.add(batch, kept)}, jnp.full(1, ring.capacity), False
        # A step writes up to two rows, and the row after them loses its observation.
        rows, added = ring.ahead(2 * length + 1)[:, fresh], ring.add(batch, fresh)
        new = jnp.arange(2 * length + 1)[:, None] < (added.heads - ring.heads)[fresh] % ring.lengths[fresh]
        real = added.is_step(rows)
        changed = new | ~real | (ring.lengths[fresh] <= 2 * length)  # So short a lane may have gone right round.
        return {"ring": added}, jnp.where(changed, rows, ring.capacity).ravel(), real.ravel()

    def draw(self, held: Buffers, tree: SumTree | None, key: Array, n: int) -> tuple[Array, Array]:
        ring, (fresh_key, kept_key, share_key, _) = held["ring"], jax.random.split(key, 4)
        (fresh, kept), first = self._lanes(ring), self.first
        if tree:
            positions, priorities = tree.draw(fresh_key, n)
        else:
            positions, priorities = ring.sample(fresh_key, n, lanes=fresh, first=first), jnp.zeros(n)
        if self.data_fraction is None:
            return positions, priorities
        steps = ring.counts[0]
        share = jnp.where(jnp.any(steps[kept]), jnp.where(jnp.any(steps[fresh]), self.data_fraction, 1), 0)
        recorded = dealt(share_key, n, share)  # Evenly, since priorities are drawn in the order of their rows.
        drawn = jnp.where(recorded, ring.sample(kept_key, n, lanes=kept, first=first), positions)
        return drawn, jnp.where(recorded, 0, priorities)

    def window(self, held: Buffers, positions: Array, before: int, length: int) -> Transition:
        return held["ring"].window(positions, length, before=before)

    def _lanes(self, ring: EpisodeRing) -> tuple[slice, slice]:
        """Those of the environments, and those of the data."""
        width = len(ring.lengths) // (1 if self.data_fraction is None else 2)
        return slice(width), slice(width, None)
