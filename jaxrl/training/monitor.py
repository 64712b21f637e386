"""Watches training from inside the compiled program: episode statistics, metrics, and the first bad number."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import ACTION_MASK, Choice, Learner, Metrics, Spaces, Transition, Tree
from jaxrl.core.summaries import summarize
from jaxrl.envs.compiled.batched import INFO
from jaxrl.envs.info import SUCCESS
from jaxrl.errors import NonFiniteError, UsageError
from jaxrl.learners.minimize import terms
from jaxrl.learners.repeat import Tally
from jaxrl.ops.moments import StreamingMean, running_returns

_OUR_METRICS = ("step", "return", "length", "episodes", "steps_per_second", "eval_return")
_EMPTY_MASK, _OUTSIDE = "an empty action mask", "a choice outside its space"
# In the order in which one step produces them, so that the first found is the cause and not an effect.
_STEP_CHECKS = ("the observation", _OUTSIDE, _EMPTY_MASK, "the action", "the reward", "the next observation")
_NOWHERE = 2**31 - 1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Monitor:
    """What has happened since the last report. Reading it is the host's only round trip, once per chunk.

    `fault` holds the check that failed first (-1 for none), in which rollout of the chunk, and after how many steps.
    """

    episodes: StreamingMean
    metrics: Tally
    fault: Array
    info_names: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    metric_order: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    signals: tuple[str, ...] = dataclasses.field(default=(), kw_only=True, metadata={"static": True})

    @classmethod
    def empty(
        cls, learner: Learner, metrics: Metrics, info_names: tuple[str, ...] = (), signals: tuple[str, ...] = ()
    ) -> Self:
        """For a learner whose metrics have these shapes, and an environment that reports these numbers in `info`."""
        tally = Tally.empty({name: summarize(x) for name, x in metrics.items()})
        episodes, fault = StreamingMean.empty((2 + len(signals) + len(info_names),)), jnp.full(3, -1, jnp.int32)
        return cls(episodes, tally, fault, info_names, _causes_first(tally.names, learner), signals=signals)

    def record(
        self, spaces: Spaces, running: Array, trajectory: Transition, metrics: Metrics, rollout: Array
    ) -> tuple["Monitor", Array]:
        """Takes in one rollout and its update. `running` is each episode's return, length and signals so far."""
        real = trajectory.mask
        signals = [jnp.where(real, trajectory.extras[name], 0) for name in self.signals]
        per_step = jnp.stack([jnp.where(real, trajectory.reward, 0), real.astype(float), *signals], -1)
        totals, running = running_returns(per_step, trajectory.ended, running)
        last = jnp.concatenate([totals, *(trajectory.extras[INFO][name][..., None] for name in self.info_names)], -1)
        always = np.array([name in SUCCESS for name in ("return", "length", *self.signals, *self.info_names)])
        last = jnp.where(always & jnp.isnan(last), 0, last) if always.any() else last
        episodes = self.episodes.add(last, (trajectory.ended & real)[..., None] & jnp.isfinite(last))
        tally = self.metrics.add({name: summarize(x) for name, x in metrics.items()})

        found = self._first_fault(
            _bad_steps(spaces, trajectory, signals), real, jnp.isinf(tally.scalars.total), rollout
        )
        fault = jnp.where(self.fault[0] < 0, found, self.fault)
        return dataclasses.replace(self, episodes=episodes, metrics=tally, fault=fault), running

    def error(self, start: int, rollout_steps: int) -> Exception | None:
        """On the host: the error for a fault in the chunk that began after `start` steps."""
        check, rollout, steps = map(int, self.fault)
        if check >= 0:
            quantity = (*self._step_checks, *(self.metrics.names[index] for index in self.metric_order))[check]
            step = start + rollout * rollout_steps + steps
            if quantity == _EMPTY_MASK:
                return UsageError(
                    f"The action mask allows no action at step {step}. Leave one legal, or end the episode."
                )
            if quantity == _OUTSIDE:
                return UsageError(f"A discrete observation is outside its space at step {step}. Widen the space.")
            return NonFiniteError(quantity, step)
        return None

    def report(self) -> dict[str, float | np.ndarray]:
        """On the host: the means since the last report. What was not measured is left out."""
        report: dict[str, float | np.ndarray] = {}
        if finished := self.episodes.count[1]:
            signals = (f"signals/{name}" for name in self.signals)
            report |= _means(
                ("return", "length", *signals, *(f"info/{name}" for name in self.info_names)), self.episodes
            )
            report["episodes"] = float(finished)
        learned = _means(self.metrics.names, self.metrics.scalars)
        learned |= {name: np.asarray(x) for name, x in self.metrics.histograms.items() if not np.isnan(x).all()}
        return report | {f"learner/{name}" if _is_ours(name) else name: x for name, x in learned.items()}

    def _first_fault(self, bad_steps: Sequence[Array], real: Array, bad_metrics: Array, rollout: Array) -> Array:
        """Each check of each step has a place, and then each metric, so one minimum finds the first that failed."""
        checks, places = len(bad_steps), jnp.full(real.shape, _NOWHERE)
        for check, bad in reversed(list(enumerate(bad_steps))):
            places = jnp.where(bad & real, jnp.arange(real.size).reshape(real.shape) * checks + check, places)
        ranks = np.argsort(np.array(self.metric_order, int)) + real.size * checks
        first = jnp.minimum(places.min(), jnp.min(ranks, where=bad_metrics, initial=_NOWHERE))
        step = jnp.minimum(first // checks, real.size - 1)
        return jnp.where(first < _NOWHERE, jnp.stack([first - step * checks, rollout, step + 1]), -1).astype(jnp.int32)

    @property
    def _step_checks(self) -> tuple[str, ...]:
        return *_STEP_CHECKS, *(f"the signal {name!r}" for name in self.signals)


def _causes_first(names: Sequence[str], learner: Learner) -> tuple[int, ...]:
    """The metrics' indices. A critic's loss goes bad before its gradient does, and before the policy's loss."""
    losses = {f"{term.name}/loss" for term in terms(learner)}
    critics = tuple(f"{term.name}/" for term in terms(learner) if term.fits_values)
    return tuple(sorted(range(len(names)), key=lambda i: (names[i] not in losses, not names[i].startswith(critics))))


def _means(names: Sequence[str], means: StreamingMean) -> dict[str, Any]:
    rows = zip(names, means.total, means.count, strict=True)
    return {name: float(total / count) for name, total, count in rows if count}


def _is_ours(name: str) -> bool:
    return name in _OUR_METRICS or name.startswith(("info/", "signals/"))


def _bad_steps(spaces: Spaces, trajectory: Transition, signals: Sequence[Array]) -> list[Array]:
    """For each check, `[T, B]`."""

    def non_finite(tree: Tree) -> Array:
        floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]
        rows = [~jnp.all(jnp.isfinite(x), axis=tuple(range(2, x.ndim))) for x in floats]
        return functools.reduce(jnp.logical_or, rows, jnp.zeros(trajectory.shape, bool))

    empty = outside = jnp.zeros(trajectory.shape, bool)
    for leaf, x in zip(jax.tree.leaves(spaces.obs), jax.tree.leaves(trajectory.obs), strict=True):
        if isinstance(leaf, Choice):  # Its one-hot code would be all zeros, like that of any other such value.
            outside |= jnp.any((x < 0) | (x >= leaf.n.astype(np.int32)[None, None]), tuple(range(2, x.ndim)))
    if spaces.masked:
        legal = trajectory.obs[ACTION_MASK].reshape(*trajectory.shape, -1) != 0
        for part in jnp.split(legal, np.cumsum(spaces.choices)[:-1], -1):
            empty |= ~jnp.any(part, -1)
    # A categorical distribution with NaN logits samples -1.
    action = jax.tree.map(lambda x: jnp.where(x < 0, jnp.nan, 0) if x.dtype.kind == "i" else x, trajectory.action)
    checks = map(non_finite, (action, trajectory.reward, trajectory.next_obs, *signals))
    return [non_finite(trajectory.obs), outside, empty, *checks]
