"""A ring buffer that knows which steps make up an episode."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Transition, same_rows
from jaxrl.errors import UsageError
from jaxrl.memory.ring import written

ALL = slice(None)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class EpisodeRing:
    """The latest steps of each environment, in order, with each observation held once.

    The rows are divided into lanes, and each environment writes round and round its own. An episode takes one row for
    its first observation, and then one for each step, which holds that step's `next_obs`. A step opens an episode if
    the one before it ended, or led to another observation. No method's cost grows with the capacity.

    A position is the index of a row that holds a step. Those that `sample` gives are good until the next `add`.

    Attributes:
        rows: The steps, without `obs`.
        time: How many steps of its episode each row completes.
        episode: Where each row's episode is listed in `starts`, counted from the start of the lane.
        starts: For each lane, a ring of the positions of its episodes' first steps.
        steps: For each lane, a ring of the positions of all its steps.
        lengths: How many rows each lane has.
        heads: Where each lane's next row goes, counted from its start.
        step_heads: The same for `steps`.
        sizes: How many rows of each lane are filled.

    Examples:
        >>> count, no = jnp.arange(5.0)[:, None], jnp.zeros((5, 1), bool)
        >>> trajectory = rl.Transition(count, count, count, count + 1, terminated=count == 2, truncated=no)
        >>> ring = rl.memory.EpisodeRing.empty(trajectory, capacity=100).add(trajectory)
        >>> window = ring.window(jnp.array([2]), length=3, before=1)  # Row 2 holds the second step.
        >>> print(window.obs[:, 0], window.mask[:, 0])
        [0. 1. 2. 2.] [ True  True  True False]
    """

    rows: Transition
    time: Array
    episode: Array
    starts: Array
    steps: Array
    lengths: Array
    heads: Array
    step_heads: Array
    sizes: Array

    @classmethod
    def empty(cls, trajectory: Transition, capacity: int) -> Self:
        """`capacity` rows, in an equal lane for each column of `[T, B]` trajectories like this one."""
        width = trajectory.shape[1]
        if capacity < 2 * width:
            raise UsageError(f"The episodes of {width} environments need a capacity of {2 * width}; got {capacity}.")
        rows = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape[2:]), x.dtype), _bare(trajectory))
        tables = (jnp.zeros(capacity, jnp.int32) for _ in range(4))
        return cls(rows, *tables, *_empty_lanes(jnp.full(width, capacity // width)))

    def divided(self, lengths: Array) -> "EpisodeRing":
        """An empty ring with other lanes, whose lengths must add up to no more than the capacity."""
        return EpisodeRing(self.rows, self.time, self.episode, self.starts, self.steps, *_empty_lanes(lengths))

    @property
    def capacity(self) -> int:
        """How many rows it has."""
        return len(self.time)

    @property
    def size(self) -> Array:
        """How many steps it holds."""
        return jnp.sum(self.counts[0])

    @property
    def counts(self) -> tuple[Array, Array]:
        """For each lane, how many steps it holds, and how many of those are the first of their episode."""
        lanes, filled = self._lanes, self.sizes > 0
        oldest, newest = self._at(lanes, self.heads - self.sizes), self._newest(lanes)
        later = self._wrapped(lanes, self.episode[newest] - self.episode[oldest])
        return filled * (self.sizes - 1 - later), filled * (later + (self.time[oldest] == 0))

    def add(self, trajectory: Transition, lanes: slice = ALL) -> "EpisodeRing":
        """Appends the real steps of each column to one of the `lanes`, over that lane's oldest."""
        own = self._lanes[lanes]
        if trajectory.shape[0] == 1:
            return self._appended(trajectory[0], own)
        return jax.lax.scan(lambda ring, step: (ring._appended(step, own), None), self, trajectory)[0]

    def sample(self, key: Array, n: int, *, lanes: slice = ALL, first: int = 1) -> Array:
        """`n` positions in these lanes. An episode's first step is `first` times as likely as any other."""
        step_key, start_key, coin_key = jax.random.split(key, 3)
        steps, starts = (x[lanes] for x in self.counts)

        def draw(key: Array, counts: Array) -> tuple[Array, Array]:
            """One of all that are counted: its lane, and how many in that lane are newer."""
            ends = jnp.cumsum(counts, dtype=jnp.int32)
            drawn = jax.random.randint(key, (n,), 0, ends[-1], jnp.int32)
            index = _find(ends, drawn)
            return self._lanes[lanes][index], ends[index] - 1 - drawn

        lane, newer = draw(step_key, steps)
        step = self.steps[self._at(lane, self.step_heads[lane] - 1 - newer)]
        if first == 1:
            return step
        lane, newer = draw(start_key, starts)
        start = self.starts[self._at(lane, self.episode[self._newest(lane)] - newer)]
        more = (first - 1) * jnp.sum(starts, dtype=float)
        return jnp.where(jax.random.uniform(coin_key, (n,)) * (more + jnp.sum(steps)) < more, start, step)

    def extent(self, positions: Array) -> tuple[Array, Array]:
        """How many steps of the same episode it holds before each position, and how many after."""
        lane = self._lane_of(positions)
        newest, episode = self._newest(lane), self.episode[positions]
        last = jnp.where(episode == self.episode[newest], newest, self.starts[self._at(lane, episode + 1)] - 2)
        older = self.sizes[lane] - 1 - self._wrapped(lane, newest - positions)
        return jnp.minimum(self.time[positions], older) - 1, self._wrapped(lane, last - positions)

    def read(self, positions: Array, later: Array | int = 0) -> Transition:
        """The steps that come `later` steps after these positions. That must be within their `extent`."""
        lane = self._lane_of(positions)
        row = positions - self._bases[lane] + later
        return self.rows[self._at(lane, row)].replace(obs=self.rows[self._at(lane, row - 1)].next_obs)

    def window(self, positions: Array, length: int, *, before: int = 0) -> Transition:
        """`[before + length, n]`: `length` steps from each position on, after the `before` steps that led to it.

        A step that the episode lacks, or that the ring does not hold, is masked, and is a copy of the nearest real one.
        """
        (earlier, later), offset = self.extent(positions), jnp.arange(-before, length)[:, None]
        held = jnp.clip(offset, -earlier, later)
        return self.read(positions, held).with_extras(mask=held == offset)

    def is_step(self, rows: Array) -> Array:
        """Whether each of these rows is a position."""
        lane = self._lane_of(rows)
        newer = self._wrapped(lane, self._newest(lane) - rows)
        return (self.time[rows] > 0) & (newer < self.sizes[lane] - 1)

    def ahead(self, count: int) -> Array:
        """`[count, lanes]`: the rows that each lane will write next."""
        return self._at(self._lanes, self.heads + jnp.arange(count)[:, None])

    def _appended(self, step: Transition, lanes: Array) -> "EpisodeRing":
        head, real = self.heads[lanes], step.mask
        newest = self._newest(lanes)
        before = self.rows[newest]
        opens = real & ((self.sizes[lanes] == 0) | before.ended | ~same_rows(before.next_obs, step.obs))
        episode = self._wrapped(lanes, self.episode[newest] + opens)
        time = jnp.minimum(jnp.where(opens, 0, self.time[newest]), self.capacity) + 1
        position, added = self._at(lanes, head + opens), jnp.int32(opens) + real

        def put(table: Array, condition: Array, index: Array, values: Array) -> Array:
            return written(table, jnp.where(condition, index, self.capacity), values)

        def put_both(table: Array, opening: Array, values: Array) -> Array:
            pairs = (opens, real), (self._at(lanes, head), position), (opening, values)
            return put(table, *map(jnp.concatenate, pairs))

        return EpisodeRing(
            jax.tree.map(put_both, self.rows, _bare(step.replace(next_obs=step.obs)), _bare(step)),
            put_both(self.time, jnp.zeros_like(time), time),
            put_both(self.episode, episode, episode),
            put(self.starts, opens, self._at(lanes, episode), position),
            put(self.steps, real, self._at(lanes, self.step_heads[lanes]), position),
            self.lengths,
            written(self.heads, lanes, self._wrapped(lanes, head + added)),
            written(self.step_heads, lanes, self._wrapped(lanes, self.step_heads[lanes] + real)),
            written(self.sizes, lanes, jnp.minimum(self.sizes[lanes] + added, self.lengths[lanes])),
        )

    @property
    def _lanes(self) -> Array:
        return jnp.arange(len(self.lengths), dtype=jnp.int32)

    @property
    def _bases(self) -> Array:
        return jnp.cumsum(self.lengths, dtype=jnp.int32) - self.lengths

    def _lane_of(self, rows: Array) -> Array:
        return _find(self._bases + self.lengths, rows)

    def _newest(self, lane: Array) -> Array:
        return self._at(lane, self.heads[lane] - 1)

    def _wrapped(self, lane: Array, index: Array) -> Array:
        return index % jnp.maximum(self.lengths[lane], 1)

    def _at(self, lane: Array, index: Array) -> Array:
        return self._bases[lane] + self._wrapped(lane, index)


def _find(ends: Array, x: Array) -> Array:
    """Which of the stretches that end at `ends` holds each `x`."""
    return jnp.minimum(jnp.searchsorted(ends, x, side="right", method="scan_unrolled"), len(ends) - 1)


def _empty_lanes(lengths: Array) -> tuple[Array, ...]:
    return lengths.astype(jnp.int32), *(jnp.zeros(len(lengths), jnp.int32) for _ in range(3))


def _bare(steps: Transition) -> Transition:
    return steps.unmasked().replace(obs=())
