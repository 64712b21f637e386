"""Watches training from inside the compiled program: episode statistics, metrics, and the first bad number."""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.errors import NonFiniteError, UsageError
from jaxrl.core.spaces import ACTION_MASK, Spaces
from jaxrl.core.summaries import summarize
from jaxrl.core.transition import Transition
from jaxrl.core.types import Metrics, Tree
from jaxrl.learners.repeat import Tally
from jaxrl.ops.moments import StreamingMean, running_returns

_EMPTY_MASK = "an empty action mask"
# In the order in which one step produces them, so that the first found is the cause and not an effect.
_STEP_CHECKS = ("the observation", _EMPTY_MASK, "the action", "the reward", "the next observation")


class Fault(NamedTuple):
    """What failed first (-1 for nothing), in which rollout of the chunk, and after how many of its steps."""

    check: Array
    rollout: Array
    steps: Array


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Monitor:
    """What has happened since the last report. Reading it is the host's only round trip, once per chunk."""

    episodes: StreamingMean
    metrics: Tally
    fault: Fault

    @classmethod
    def empty(cls, metrics: Metrics) -> Self:
        """For an agent whose metrics have these shapes."""
        tally = Tally.empty({name: summarize(x) for name, x in metrics.items()})
        return cls(StreamingMean.empty((2,)), tally, Fault(*jnp.full(3, -1, jnp.int32)))

    def record(
        self, spaces: Spaces, running: Array, trajectory: Transition, metrics: Metrics, rollout: Array
    ) -> tuple["Monitor", Array]:
        """Takes in one rollout and its update. `running` is each episode's return and length so far, `[B, 2]`."""
        real = trajectory.mask
        per_step = jnp.stack([jnp.where(real, trajectory.reward, 0), real.astype(float)], -1)
        totals, running = running_returns(per_step, trajectory.ended, running)
        episodes = self.episodes.add(totals, jnp.broadcast_to((trajectory.ended & real)[..., None], totals.shape))
        tally = self.metrics.add({name: summarize(x) for name, x in metrics.items()})

        bad_steps = (_bad_steps(spaces, trajectory) & real[..., None]).ravel()
        bad_metrics = jnp.isinf(tally.scalars.total)[np.array(self._metric_order, int)]
        first = jnp.argmax(jnp.concatenate([bad_steps, bad_metrics]))
        step, check = jnp.divmod(first, len(_STEP_CHECKS))
        check = jnp.where(first < bad_steps.size, check, len(_STEP_CHECKS) + first - bad_steps.size)
        found = Fault(check, rollout, jnp.minimum(step + 1, real.size))
        is_first = (self.fault.check < 0) & (jnp.any(bad_steps) | jnp.any(bad_metrics))
        fault = jax.tree.map(lambda new, old: jnp.where(is_first, new, old).astype(old.dtype), found, self.fault)
        return Monitor(episodes, tally, fault), running

    def error(self, start: int, rollout_steps: int) -> Exception | None:
        """On the host: the error for a fault in the chunk that began after `start` steps."""
        check, rollout, steps = map(int, self.fault)
        if check >= 0:
            quantity = (*_STEP_CHECKS, *(self.metrics.names[index] for index in self._metric_order))[check]
            step = start + rollout * rollout_steps + steps
            if quantity == _EMPTY_MASK:
                return UsageError(
                    f"The action mask allows no action at step {step}. Leave one legal, or end the episode."
                )
            return NonFiniteError(quantity, step)
        return None

    def report(self) -> dict[str, float | np.ndarray]:
        """On the host: the means since the last report. What was not measured is left out."""
        report: dict[str, float | np.ndarray] = {}
        if finished := self.episodes.count[0]:
            mean_return, mean_length = self.episodes.total / finished
            report |= {"return": float(mean_return), "length": float(mean_length), "episodes": float(finished)}
        scalars = zip(self.metrics.names, self.metrics.scalars.total, self.metrics.scalars.count, strict=True)
        report |= {name: float(total / count) for name, total, count in scalars if count}
        return report | {name: np.asarray(x) for name, x in self.metrics.histograms.items() if not np.isnan(x).all()}

    @property
    def _metric_order(self) -> list[int]:
        """A critic's loss goes bad before its gradient does, and before the policy that follows it."""

        def rank(index: int) -> tuple[bool, bool]:
            name = self.metrics.names[index]
            return not name.endswith("/loss"), not any(word in name for word in ("td", "value", "q_"))

        return sorted(range(len(self.metrics.names)), key=rank)


def _bad_steps(spaces: Spaces, trajectory: Transition) -> Array:
    """`[T, B, checks]`."""

    def non_finite(tree: Tree) -> Array:
        floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]
        rows = [~jnp.all(jnp.isfinite(x), axis=tuple(range(2, x.ndim))) for x in floats]
        return jnp.any(jnp.stack([jnp.zeros(trajectory.shape, bool), *rows]), 0)

    empty = jnp.zeros(trajectory.shape, bool)
    if spaces.masked:
        legal = trajectory.obs[ACTION_MASK].reshape(*trajectory.shape, -1) != 0
        for part in jnp.split(legal, np.cumsum(spaces.choices)[:-1], -1):
            empty |= ~jnp.any(part, -1)
    checks = map(non_finite, (trajectory.action, trajectory.reward, trajectory.next_obs))
    return jnp.stack([non_finite(trajectory.obs), empty, *checks], -1)
