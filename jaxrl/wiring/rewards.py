"""The scale of the rewards that losses see. Each way is a view, with a learner that keeps its statistics."""

import dataclasses
from dataclasses import KW_ONLY
from typing import ClassVar

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.core import Apply, Aux, Float, Learner, Scalar, State, TrainState, Transition, View, masked_mean, read_slot
from jaxrl.core.summaries import measured
from jaxrl.core.view import REWARD_SCALE
from jaxrl.errors import UsageError
from jaxrl.learners.checks import require_trajectory
from jaxrl.learners.compose import Chain
from jaxrl.learners.minimize import terms
from jaxrl.learners.track import TrackReturns
from jaxrl.objectives.value.categorical_td import CategoricalTD
from jaxrl.ops.moments import running_returns
from jaxrl.views.hindsight import LARGEST_REWARD

REWARD_SIZE, RARE_REWARDS, PEAK = "reward/size", "reward/rare", "peak_return"
CLIPPED = 0.05
"""The share of a target's mass that may lie beyond the atoms. A new critic, which is uniform, has less."""
_GROWTH = 1.002
"""Slow enough for a target network to follow."""
_HASTE = 8
_RARE = 20.0
"""A scaled reward this large comes in fewer than one step of 400."""


class RewardScale(View):
    """Rewards are never centered, which would change the best policy."""

    def scaled(self, state: State, reward: Array) -> Array:
        raise NotImplementedError

    def tracking(self, *learners: Learner) -> Learner:
        """The learners in turn, after the statistics have taken in the batch."""
        raise NotImplementedError

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        return train_state.replace(state=train_state.state | {REWARD_SCALE: _Factor(getattr(self, "bound", None))})

    def __call__(self, apply: Apply, batch: Transition, key: Array) -> Transition:
        return batch.replace(reward=self.scaled(apply.state, batch.reward))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Factor:
    """The factor of the scale that is in use: a `Peak` with this bound, or for None, `RootMeanSquare`."""

    bound: float | None

    def __call__(self, state: State) -> Array:
        scale = RootMeanSquare() if self.bound is None else Peak(gamma=0.0, bound=self.bound)
        return scale.scaled(state, jnp.ones(()))


class RootMeanSquare(RewardScale):
    """Divides rewards by the root mean square of their discounted sum, which is not zero if the reward is constant.

    Attributes:
        gamma: The discount of that sum. 0 scales by the rewards themselves.
        clip: A bound on scaled rewards.
        on_policy: Whether batches are whole rollouts that are learned from once, in which to look for rare rewards.
    """

    _: KW_ONLY
    gamma: Float = 0.0
    clip: Float | None = None
    on_policy: bool = False

    def scaled(self, state: State, reward: Array) -> Array:
        scale = jnp.hypot(state["returns"].mean, jnp.sqrt(state["returns"].variance))
        return reward / jnp.where(scale > 0, scale, 1)

    def tracking(self, *learners: Learner) -> Learner:
        return Chain(TrackReturns(gamma=self.gamma), ReportRewards(self.on_policy), *learners)

    def __call__(self, apply: Apply, batch: Transition, key: Array) -> Transition:
        reward = self.scaled(apply.state, batch.reward)
        return batch.replace(reward=reward if self.clip is None else jnp.clip(reward, -self.clip, self.clip))


class ReportRewards(Learner):
    """Reports the scaled rewards' mean size, and the share of it that rare ones make up beside other rewards."""

    rare: bool

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        reward = jnp.where(batch.mask, RootMeanSquare().scaled(train_state.state, batch.reward), 0)
        usual = jnp.where(jnp.abs(reward) > _RARE, 0, reward)
        # If all the usual rewards are costs, a rare gain is just the goal of a sparse task, and competes with nothing.
        contested = jnp.where(reward > 0, jnp.any(usual > 0), jnp.any(usual != 0))
        size, rare = (masked_mean(jnp.abs(x), batch.mask) for x in (reward, contested * (reward - usual)))
        share = {RARE_REWARDS: jnp.where(rare > 0, rare / size, 0)} if self.rare else {}
        return train_state, Aux({REWARD_SIZE: size, **share})


class Peak(RewardScale):
    """Scales rewards so that the largest discounted return so far has the size `bound`."""

    _: KW_ONLY
    gamma: Float
    bound: float = dataclasses.field(metadata={"static": True})

    def __post_init__(self) -> None:
        if isinstance(self.gamma, float) and self.gamma == 1:
            raise UsageError("With gamma=1, returns have no bound for a categorical critic's atoms. Give one below 1.")

    def scaled(self, state: State, reward: Array) -> Array:
        return reward / jnp.where(state[PEAK] > 0, state[PEAK], 1) * self.bound

    def tracking(self, *learners: Learner) -> Learner:
        return TrackPeak(Chain(*learners) if len(learners) > 1 else learners[0], scale=self)


class TrackPeak(Learner):
    """Keeps the largest size of `R_t = gamma * R_{t-1} + r_t`, which like a value goes on past a time limit.

    A value can still be larger: a cost cancels the prize that follows it, or short episodes end at a goal that would
    go on paying. So the peak is at least the largest reward, and grows while the targets of a `CategoricalTD` do not
    fit its atoms, but never past what the largest reward could add up to.

    One huge reward shrinks all the others, and a learned temperature must fall as far before the policy can weigh them.
    So while a single reward is over half of a categorical critic's peak, the temperature takes longer steps.
    """

    remembers: ClassVar[bool] = True
    learner: Learner
    _: KW_ONLY
    scale: Peak

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        require_trajectory(self, batch)
        train_state = train_state.replace(state=train_state.state | {PEAK: jnp.zeros(())})
        slot = {"running": jnp.zeros(batch.shape[1]), "largest_reward": jnp.zeros(())}
        return self.learner.init(train_state, batch).with_new_slot(PEAK, slot)

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        slot, reward = read_slot(train_state, PEAK), jnp.where(batch.mask, batch.reward, 0)
        returns, running = running_returns(reward, batch.mask & batch.terminated, slot["running"], self.scale.gamma)
        largest = jnp.maximum(slot["largest_reward"], jnp.max(jnp.abs(reward)))
        peak = jnp.maximum(train_state.state[PEAK], jnp.max(jnp.abs(returns), initial=largest))
        before = train_state.replace(state=train_state.state | {PEAK: peak})
        train_state, aux = self.learner.update(before, batch, key)

        if LARGEST_REWARD in aux.metrics:  # The agent may never yet have earned the rewards that it learns from.
            peak, largest = (jnp.fmax(x, aux.metrics[LARGEST_REWARD]) for x in (peak, largest))
        train_state = train_state.with_slot(PEAK, {"running": running, "largest_reward": largest})
        losses = {x.name: x for x in terms(self.learner) if isinstance(x, CategoricalTD)}
        for alpha in {x.alpha.name for x in losses.values() if isinstance(x.alpha, Scalar)}:
            extra = optax.tree.sub(train_state.params[alpha], before.params[alpha])
            hurried = optax.tree.add_scale(train_state.params[alpha], (_HASTE - 1) * (2 * largest > peak), extra)
            train_state = train_state.replace(params=train_state.params | {alpha: hurried})
        for name in losses:
            clipped, outside = (jnp.mean(aux.metrics.get(f"{name}/{x}", 0.0)) for x in ("clipped", "out_of_range"))
            cramped = (clipped > CLIPPED) | (outside > 0)
            peak *= jnp.where(cramped & (peak * (1 - self.scale.gamma) < largest), _GROWTH, 1)
        report = {PEAK: peak, REWARD_SIZE: masked_mean(jnp.abs(self.scale.scaled({PEAK: peak}, reward)), batch.mask)}
        return train_state.replace(state=train_state.state | {PEAK: peak}), aux | Aux(measured(report))
