"""Scales rewards so that returns fit a categorical critic's atoms."""

import dataclasses
from dataclasses import KW_ONLY

import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.core import Agent, Aux, Float, Learner, Scalar, TrainState, Transition, View, masked_mean, read_slot
from jaxrl.errors import UsageError
from jaxrl.learners.checks import require_trajectory
from jaxrl.learners.compose import Chain, around, viewing
from jaxrl.learners.hindsight import LARGEST_REWARD
from jaxrl.learners.minimize import terms
from jaxrl.learners.repeat import measured
from jaxrl.objectives.value.categorical_td import CategoricalTD
from jaxrl.ops.moments import running_returns
from jaxrl.wiring.normalize import REWARD_SIZE

PEAK = "peak_return"
CLIPPED = 0.05
"""The share of a target's mass that may lie beyond the atoms. A new critic, which is uniform, has less."""
_GROWTH = 1.002
"""Slow enough for a target network to follow."""
_HASTE = 8


def with_bounded_returns(agent: Agent, *, gamma: Float, bound: Float) -> Agent:
    """`agent`, learning from rewards scaled so that the largest discounted return so far has the size `bound`.

    Its replay holds raw rewards, which are scaled when they are read. So add replay first.
    """
    if isinstance(gamma, float) and gamma == 1:
        raise UsageError("With gamma=1, returns have no bound for a categorical critic's atoms. Give one below 1.")

    def view(train_state: TrainState, batch: Transition) -> Transition:
        return batch.replace(reward=_scaled(batch.reward, train_state.state[PEAK], bound))

    return dataclasses.replace(agent, learner=_Peak(viewing(agent.learner, view), gamma=gamma, bound=bound))


def _scaled(reward: Array, peak: Array, bound: Float) -> Array:
    return reward / jnp.where(peak > 0, peak, 1) * bound


class _Peak(Learner):
    """Keeps the largest size of `R_t = gamma * R_{t-1} + r_t`, which like a value goes on past a time limit.

    A value can still be larger: a cost cancels the prize that follows it, or short episodes end at a goal that would
    go on paying. So the peak is at least the largest reward, and grows while the targets of a `CategoricalTD` do not
    fit its atoms, but never past what the largest reward could add up to.

    One huge reward shrinks all the others, and a learned temperature must fall as far before the policy can weigh them.
    So while a single reward is over half of a categorical critic's peak, the temperature takes longer steps.
    """

    learner: Learner
    _: KW_ONLY
    gamma: Float
    bound: Float

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        require_trajectory(self, batch)
        train_state = train_state.replace(state=train_state.state | {PEAK: jnp.zeros(())})
        slot = {"running": jnp.zeros(batch.shape[1]), "largest_reward": jnp.zeros(())}
        return self.learner.init(train_state, batch).with_new_slot(PEAK, slot)

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        slot, reward = read_slot(train_state, PEAK), jnp.where(batch.mask, batch.reward, 0)
        returns, running = running_returns(reward, batch.mask & batch.terminated, slot["running"], self.gamma)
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
            peak *= jnp.where(cramped & (peak * (1 - self.gamma) < largest), _GROWTH, 1)
        report = {PEAK: peak, REWARD_SIZE: masked_mean(jnp.abs(_scaled(reward, peak, self.bound)), batch.mask)}
        return train_state.replace(state=train_state.state | {PEAK: peak}), aux | Aux(measured(report))

    def only_storing(self) -> Learner:
        return self.replace(learner=self.learner.only_storing() or Chain())

    def reading_through(self, view: View) -> Learner | None:
        return around(self, self.learner.reading_through(view))
