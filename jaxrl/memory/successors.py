"""Which row of a `Ring` holds the step after each one."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Transition, same_rows
from jaxrl.memory.ring import Ring, written


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Successors:
    """A ring overwrites its oldest rows, so a step that it holds always outlasts the one before. -1 stands for none.

    Attributes:
        positions: That of each row's next step.
        latest: That of each environment's latest step.
    """

    positions: Array
    latest: Array

    @classmethod
    def empty(cls, capacity: int, width: int) -> Self:
        return cls(jnp.full(capacity, -1, jnp.int32), jnp.full(width, -1, jnp.int32))

    def add(self, ring: Ring, trajectory: Transition, positions: Array) -> "Successors":
        """For a `[T, B]` trajectory that `ring` has just put at these positions."""
        capacity, latest = ring.capacity, ring.read(self.latest)[None]
        ended, led_to = jax.tree.map(
            lambda x, y: jnp.concatenate([x, y[:-1]]), *((x.ended, x.next_obs) for x in (latest, trajectory))
        )
        continues = (positions < capacity) & ~ended & jax.vmap(same_rows)(led_to, trajectory.obs)
        successors = jnp.where(continues, positions, -1)
        # The second write wins, where a new step has overwritten the latest one.
        table = written(self.positions, jnp.where(self.latest < 0, capacity, self.latest), successors[0])
        table = written(table, positions, jnp.roll(successors, -1, 0).at[-1].set(-1))
        return Successors(table, jnp.where(positions[-1] < capacity, positions[-1], -1))

    def window(self, ring: Ring, positions: Array, length: int) -> Transition:
        """`[length, n]`: the steps from each position on. Those that are lacking are masked."""
        path = [positions]
        for _ in range(length - 1):
            path.append(jnp.where(path[-1] < 0, -1, self.positions[path[-1]]))
        rows = jnp.stack(path)
        return ring.read(jnp.where(rows < 0, positions, rows)).with_extras(mask=rows >= 0)
