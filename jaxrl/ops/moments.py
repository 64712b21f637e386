"""Statistics of a stream of batches."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Float
from jaxrl.ops.recurrence import accumulate


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Moments:
    """A running mean and variance (Welford 1962; Chan et al. 1979).

    Attributes:
        count: How many values were seen.
        mean: Their mean.
        sum_sq_dev: The sum of their squared deviations from it.
        residue: What float32 rounded away from those three (Kahan 1965). Without it the count stops at 2**24,
            and a mean that is 1e4 deviations from zero stops after a few thousand values.
    """

    count: Array
    mean: Array
    sum_sq_dev: Array
    residue: tuple[Array, Array, Array]

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> Self:
        """No values of this shape yet."""
        return cls(jnp.zeros(()), jnp.zeros(shape), jnp.zeros(shape), (jnp.zeros(()), *jnp.zeros((2, *shape))))  # type: ignore[arg-type]

    def add(self, x: Array, mask: Array | None = None) -> "Moments":
        """Takes in one value or a batch with any leading axes. `mask` covers the first of those axes.

        Where the moments have an axis of length 1, they pool the entries along it.
        """
        x = jnp.asarray(x, float)
        mask = _widened(mask, x)
        size = jnp.sum(mask, dtype=float) * (x.size // max(self.mean.size * mask.size, 1))
        rough = _sum(self, x, mask) / jnp.maximum(size, 1)
        error = _sum(self, x - rough, mask) / jnp.maximum(size, 1)  # What the long sum rounded away.
        shift, share = rough - self.mean + error - self.residue[1], size / jnp.maximum(self.count + size, 1)
        spread = _sum(self, (x - rough - error) ** 2, mask) + shift**2 * (share * self.count)
        totals, increments = (self.count, self.mean, self.sum_sq_dev), (size, shift * share, spread)
        new, residue = zip(*map(_compensated_add, totals, self.residue, increments), strict=True)
        return Moments(new[0], new[1], new[2], residue)

    @property
    def variance(self) -> Array:
        """The unbiased variance, or 1 before there are two values."""
        return jnp.where(self.count < 2, 1.0, self.sum_sq_dev / jnp.maximum(self.count - 1, 1))

    def normalize(
        self, x: Array, *, center: bool = True, scale: bool = True, clip: Float | None = None, epsilon: Float = 1e-8
    ) -> Array:
        """`clip((x - mean) / sqrt(variance + epsilon))`, each step optional."""
        x = x - self.mean if center else x
        x = x / self._std(epsilon) if scale else x
        return x if clip is None else jnp.clip(x, -clip, clip)

    def denormalize(self, x: Array, *, center: bool = True, scale: bool = True, epsilon: Float = 1e-8) -> Array:
        """The inverse of `normalize`, for values that it did not clip."""
        x = x * self._std(epsilon) if scale else x
        return x + self.mean if center else x

    def _std(self, epsilon: Float) -> Array:
        return jnp.where(self.count < 2, 1.0, jnp.sqrt(self.variance + epsilon))


def deviation(moments: Moments) -> Array:
    """A positive scale with no fixed epsilon, so that values of any size come to about 1.

    It is the standard deviation, but no finer than float32 can resolve. With no spread, it is the mean's size, or 1.
    """
    size, std = jnp.abs(moments.mean), jnp.sqrt(moments.variance)
    return jnp.where(std > 0, jnp.maximum(std, 1e-6 * size), jnp.where(size > 0, size, 1))


def winsorized(moments: Moments, x: Array, mask: Array | None, limit: Float) -> Array:
    """`x`, pulled in to `limit` deviations from the mean.

    While the moments have no spread, the bound is `limit` times the geometric mean of the batch's nonzero sizes.
    """
    x = jnp.asarray(x, float)
    counted, known = _widened(mask, x) & (x != 0), moments.sum_sq_dev > 0
    logs = _sum(moments, jnp.log(jnp.abs(x)), counted) / jnp.maximum(_sum(moments, jnp.ones_like(x), counted), 1)
    center, reach = jnp.where(known, moments.mean, 0), limit * jnp.where(known, deviation(moments), jnp.exp(logs))
    return jnp.clip(x, center - reach, center + reach)


def _widened(mask: Array | None, x: Array) -> Array:
    mask = jnp.asarray(True if mask is None else mask)
    return mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim))


def _sum(moments: Moments, x: Array, mask: Array) -> Array:
    """Sums `x` down to the moments' shape."""
    shape = (1,) * (x.ndim - moments.mean.ndim) + moments.mean.shape
    return jnp.sum(x, [axis for axis, n in enumerate(shape) if n == 1], where=mask).reshape(moments.mean.shape)


def _compensated_add(total: Array, residue: Array, increment: Array) -> tuple[Array, Array]:
    increment = increment + residue
    new = total + increment
    return new, jnp.where(jnp.isfinite(new), increment - (new - total), 0)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class StreamingMean:
    """A sum and a count. With nothing in it, the mean is NaN.

    Attributes:
        sums: The two, stacked.
        residue: What float32 rounded away from them, as in `Moments`.
    """

    sums: Array
    residue: Array

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> Self:
        """No values of this shape yet."""
        return cls(jnp.zeros((2, *shape)), jnp.zeros((2, *shape)))

    def add(self, x: Array, mask: Array | None = None) -> "StreamingMean":
        """Takes in one value or a batch. `mask` has the shape of `x`."""
        axes = tuple(range(jnp.ndim(x) - (self.sums.ndim - 1)))
        mask = jnp.ones(jnp.shape(x), bool) if mask is None else mask
        increment = jnp.stack([jnp.sum(x, axes, float, where=mask), jnp.sum(mask, axes, float)])
        return StreamingMean(*_compensated_add(self.sums, self.residue, increment))

    @property
    def total(self) -> Array:
        """The sum of the values."""
        return self.sums[0]

    @property
    def count(self) -> Array:
        """How many there were."""
        return self.sums[1]

    @property
    def mean(self) -> Array:
        """The mean since the last `clear`."""
        return self.total / self.count

    def clear(self) -> Self:
        """An empty one of the same shape."""
        return self.empty(self.total.shape)


def running_returns(reward: Array, ended: Array, start: Array, gamma: Float = 1.0) -> tuple[Array, Array]:
    """`R_t = gamma * R_{t-1} + r_t` within each episode of a `[T, B]` trajectory, and the next `start`."""
    ended = jnp.broadcast_to(ended.reshape(ended.shape + (1,) * (reward.ndim - ended.ndim)), reward.shape)
    term = jnp.asarray(reward, jnp.result_type(reward, start)).at[0].add(gamma * start)
    totals = accumulate(term, jnp.full(term.shape, gamma), jnp.roll(ended, 1, 0)) if len(term) > 1 else term
    return totals, jnp.where(ended[-1], 0, totals[-1])
