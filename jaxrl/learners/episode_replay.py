"""Replay that reads within episodes: sequences, other goals, and recorded data that stays."""

from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Float, Metrics, TrainState, Transition, Tree
from jaxrl.learners.checks import require_trajectory
from jaxrl.learners.hindsight import Hindsight
from jaxrl.learners.replay import Replay, Sample
from jaxrl.learners.windows import spanning
from jaxrl.memory import EpisodeRing
from jaxrl.objectives.checks import FRACTION, check_fields
from jaxrl.settings.rules import Rule


class EpisodeReplay(Replay):
    """A `Replay` of `[T, B]` trajectories in an `EpisodeRing`. An episode takes one row more than it has steps.

    Its learner is given `[batch_size]` transitions, or with a `length`, `[before + length, batch_size]` windows. A
    window lies within one episode, and is masked where it would leave it. It starts at any step, but at an episode's
    first `length` times as often, since no earlier window reaches that one.

    Attributes:
        length: The steps in a window.
        before: How many of the steps that led to a window come with it, as a burn-in needs.
        span: Each transition covers up to this many steps, as one from `NStep` does. None reaches past its window.
        gamma: The discount of those steps' rewards.
        hindsight: Changes the goals of what is read, before rewards are summed.
        data_fraction: The share of each batch that is drawn from `train`'s `data`, which is then never overwritten.
            That share is drawn without priorities.
    """

    _: KW_ONLY
    length: int | None = None
    before: int = 0
    gamma: Float = 0.99
    hindsight: Hindsight | None = None
    data_fraction: Float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_fields(
            self,
            length=Rule("None or an integer of at least 1", kind=int, low=1, optional=True),
            before=Rule(
                "an integer of at least 0, and 0 without a length",
                lambda x: bool(self.length or not x),
                kind=int,
                low=0,
            ),
            gamma=FRACTION,
            hindsight=Rule("a Hindsight or None", kind=Hindsight, optional=True),
            data_fraction=FRACTION,
        )

    def with_room_for(self, train_state: TrainState, rows: Array) -> TrainState:
        """A new train state whose ring sets aside a lane of `rows[i]` for each column of the data."""
        slot = train_state.slots[self.name]
        rest = jnp.full_like(rows, (self.capacity - jnp.sum(rows)) // len(rows))
        return train_state.with_slot(self.name, slot | {"ring": slot["ring"].divided(jnp.concatenate([rest, rows]))})

    def _empty(self, batch: Transition) -> EpisodeRing:
        require_trajectory(self, batch)
        ring = EpisodeRing.empty(batch, self.capacity)
        return ring if self.data_fraction is None else ring.divided(jnp.pad(ring.lengths, (0, len(ring.lengths))))

    def _example(self, ring: EpisodeRing) -> Transition:
        return self._folded(self._window(ring, jnp.zeros(self.batch_size, jnp.int32)))

    def _added(self, ring: EpisodeRing, batch: Transition, *, recorded: bool) -> tuple[EpisodeRing, Array, Array]:
        (fresh, kept), length = self._lanes(ring), batch.shape[0]
        if recorded and self.data_fraction is not None:
            return ring.add(batch, kept), jnp.full(1, self.capacity), jnp.zeros(1, bool)
        # A step writes up to two rows, and the row after them loses its observation.
        rows, added = ring.ahead(2 * length + 1)[:, fresh], ring.add(batch, fresh)
        new = jnp.arange(2 * length + 1)[:, None] < (added.heads - ring.heads)[fresh] % ring.lengths[fresh]
        real = added.is_step(rows)
        changed = new | ~real | (ring.lengths[fresh] <= 2 * length)  # So short a lane may have gone right round.
        return added, jnp.where(changed, rows, self.capacity).ravel(), real.ravel()

    def _sampled(self, slot: Tree, ring: EpisodeRing, key: Array) -> Sample:
        fresh_key, kept_key, share_key, goal_key = jax.random.split(key, 4)
        (fresh, kept), n, first = self._lanes(ring), self.batch_size, self.length or 1
        if self.prioritized:
            positions, priorities = slot["priorities"].draw(fresh_key, n)
        else:
            positions, priorities = ring.sample(fresh_key, n, lanes=fresh, first=first), None
        ranked = positions
        if self.data_fraction is not None:
            steps = ring.counts[0]
            share = jnp.where(jnp.any(steps[kept]), jnp.where(jnp.any(steps[fresh]), self.data_fraction, 1), 0)
            # The count is rounded up or down at random, so that on average the share is exact. Priorities are drawn in
            # the order of their rows, so the data's places are dealt evenly among them.
            counted = jnp.floor(jnp.arange(n + 1) * share + jax.random.uniform(share_key, maxval=0.999))
            recorded = jnp.diff(counted) > 0
            positions = jnp.where(recorded, ring.sample(kept_key, n, lanes=kept, first=first), positions)
            ranked = jnp.where(recorded, self.capacity, ranked)
        window, report = self._window(ring, positions), Metrics()
        if self.hindsight:
            window, report = self.hindsight(ring, positions, window, goal_key, before=self.before)
        return Sample(self._folded(window), ranked, report, priorities)

    def _error(self, errors: Array, batch: Transition) -> Array:
        """A window's is mostly its largest (Kapturowski et al. 2019). A learner may have dropped the first steps."""
        if not self.length:
            return errors
        real = batch.mask[-len(errors) :]
        return 0.9 * jnp.max(errors, 0, where=real, initial=0) + 0.1 * jnp.mean(errors, 0, where=real)

    def _lanes(self, ring: EpisodeRing) -> tuple[slice, slice]:
        """Those of the environments, and those of the data."""
        width = len(ring.lengths) // (1 if self.data_fraction is None else 2)
        return slice(width), slice(width, None)

    def _window(self, ring: EpisodeRing, positions: Array) -> Transition:
        return ring.window(positions, self.length or self.span, before=self.before)

    def _folded(self, window: Transition) -> Transition:
        if self.length and self.span > 1:
            window = jax.tree.map(lambda x: jnp.pad(x, [(0, self.span - 1), *[(0, 0)] * (x.ndim - 1)]), window)
        if self.span > 1:
            window = spanning(window, self.span, self.gamma)
        return window if self.length else window[0].unmasked()
