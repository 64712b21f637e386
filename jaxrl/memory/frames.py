"""A ring buffer of transitions that holds each observation once."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Transition, Tree, same_rows
from jaxrl.memory.ring import Ring

_DRAWS = 24


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FrameRing:
    """Transitions whose `obs` and `next_obs` are positions in a second ring, of frames.

    Every transition writes its `next_obs`, so final observations are kept. It writes its `obs` only if that differs
    from the `next_obs` of its environment `span` steps earlier, as at the start of an episode. The two rings advance
    together: such an `obs` takes up a row that holds no transition and must not be read.

    Attributes:
        rows: The transitions.
        frames: The observations. It is longer than `rows`, so that the oldest row's `obs` is still there.
        recent: The `next_obs` of the last `span` steps, `[span, B, ...]`.
        recent_positions: Where those are in `frames`, or its capacity for a masked step.
    """

    rows: Ring
    frames: Ring
    recent: Tree
    recent_positions: Array

    @classmethod
    def empty(cls, trajectory: Transition, capacity: int, span: int = 1) -> Self:
        """Room for `capacity` rows from `[T, B]` trajectories like this one, whose transitions span `span` steps."""
        width, flat = trajectory.shape[1], trajectory.flatten()
        frames, nowhere = Ring.empty(flat.obs, capacity + 2 * width * (span + 1)), jnp.zeros(flat.shape, jnp.int32)
        rows = Ring.empty(flat.replace(obs=nowhere, next_obs=nowhere), capacity)
        recent = jax.tree.map(lambda x: jnp.zeros((span, *x.shape[1:]), x.dtype), trajectory.obs)
        return cls(rows, frames, recent, jnp.full((span, width), frames.capacity, jnp.int32))

    @property
    def size(self) -> Array:
        """How many rows are filled."""
        return self.rows.size

    def add(self, trajectory: Transition, mask: Array) -> tuple["FrameRing", Array, Array]:
        """Appends the steps for which `mask` holds. Also returns the new rows' positions, and which are transitions.

        As in `Ring.positions`, a row that is left out has the position `capacity`.
        """
        length = trajectory.shape[0]
        successors = jax.tree.map(lambda *x: jnp.concatenate(x), self.recent, trajectory.next_obs)
        stored = jnp.concatenate([self.recent_positions < self.frames.capacity, mask])[:length]
        stored &= jax.vmap(same_rows)(jax.tree.map(lambda x: x[:length], successors), trajectory.obs)

        written = _paired(mask & ~stored, mask)
        obs_at, next_at = self.frames.positions(written).reshape(length, 2, -1).swapaxes(0, 1)
        successors_at = jnp.concatenate([self.recent_positions, next_at])
        row = trajectory.replace(obs=jnp.where(stored, successors_at[:length], obs_at), next_obs=next_at)
        ring = FrameRing(
            self.rows.add(jax.tree.map(_paired, row, row), written),
            self.frames.add(jax.tree.map(_paired, trajectory.obs, trajectory.next_obs), written),
            jax.tree.map(lambda x: x[length:], successors),
            successors_at[length:],
        )
        return ring, self.rows.positions(written), _paired(jnp.zeros_like(mask), mask)

    def sample(self, key: Array, n: int) -> Array:
        """`n` uniform positions among the rows that hold a transition.

        At least half of them do, and each position is the first such of 24 draws. If there is none, which is rarer
        than one in ten million, it is the newest row's.
        """
        drawn = self.rows.sample(key, n * _DRAWS).reshape(n, _DRAWS)
        age = (self.rows.head - 1 - drawn) % self.rows.capacity
        real = self.rows.data.next_obs[drawn] == (self.frames.head - 1 - age) % self.frames.capacity
        first = jnp.take_along_axis(drawn, jnp.argmax(real, 1, keepdims=True), 1)[:, 0]
        return jnp.where(jnp.any(real, 1), first, (self.rows.head - 1) % self.rows.capacity)

    def read(self, positions: Array) -> Transition:
        """The transitions at these positions, with their observations."""
        rows = self.rows.read(positions)
        return rows.replace(obs=self.frames.read(rows.obs), next_obs=self.frames.read(rows.next_obs))


def _paired(first: Array, second: Array) -> Array:
    """Two `[T, B, ...]` arrays as `[T * 2 * B, ...]`: at each step, all of `first` and then all of `second`."""
    return jnp.concatenate([first, second], 1).reshape(2 * first.shape[0] * first.shape[1], *first.shape[2:])
