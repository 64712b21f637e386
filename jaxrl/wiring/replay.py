"""Replay, and the uniform actions that first fill it."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.actors import Explore
from jaxrl.core import Agent, Apply, Float, Learner, Spaces, TrainState, Transition, View
from jaxrl.errors import UsageError
from jaxrl.learners.compose import Rewrite, viewing
from jaxrl.learners.episode_replay import EpisodeReplay
from jaxrl.learners.hindsight import Hindsight
from jaxrl.learners.replay import Replay
from jaxrl.learners.windows import NStep
from jaxrl.networks.heads import categoricals
from jaxrl.networks.images import has_images
from jaxrl.objectives.encode import burned_in
from jaxrl.wiring.groups import OffPolicy
from jaxrl.wiring.normalize import require_raw
from jaxrl.wiring.torsos import Torso

Entropy = Callable[[Apply, Transition, Array], Array]


def with_warmup(agent: Agent, steps: int) -> Agent:
    """`agent`, taking uniformly random legal actions for its first `steps` steps."""
    return dataclasses.replace(agent, actor=Explore(agent.actor, agent.spaces, probability=lambda step: step < steps))


def with_replay(
    agent: Agent,
    *,
    capacity: int = 1_000_000,
    batch_size: int = 256,
    warmup: int = 0,
    updates: int = 1,
    prioritized: bool = False,
    n_step: int = 1,
    gamma: Float | None = None,
) -> Agent:
    """`agent`, learning from batches of a `Replay`, whose keywords these are. It stores each image once.

    With `n_step` above 1, transitions are windows of that many steps, whose rewards `gamma` discounts. Give it that
    of the critic's loss.
    """
    require_raw(agent, "with_replay")
    replay = Replay(
        agent.learner,
        capacity=capacity,
        batch_size=batch_size,
        warmup=warmup * agent.spaces.team_size,  # It counts transitions.
        updates=updates,
        prioritized=prioritized,
        share_frames=has_images(agent.spaces),
        span=n_step,
    )
    if n_step == 1:
        return dataclasses.replace(agent, learner=replay)
    if gamma is None:
        raise UsageError(f"with_replay sums n_step={n_step} rewards, so it needs the gamma of the critic's loss.")
    return dataclasses.replace(agent, learner=NStep(replay, steps=n_step, gamma=gamma))


def with_episodes(agent: Agent, s: OffPolicy, torso: Torso | None) -> Agent:
    """`agent`, learning from an `EpisodeReplay`: windows for a recurrent torso, and otherwise transitions."""
    require_raw(agent, "with_episodes")
    if s.hindsight and s.previous_reward:
        raise UsageError("hindsight changes rewards, so previous_reward would belong to another goal. Leave one out.")
    replay = EpisodeReplay(
        agent.learner,
        capacity=s.capacity,
        batch_size=s.batch_size,
        warmup=s.warmup * agent.spaces.team_size,
        updates=s.updates,
        prioritized=s.prioritized,
        span=s.n_step,
        gamma=s.gamma,
        hindsight=Hindsight(agent.spaces, ratio=s.hindsight) if s.hindsight else None,
        data_fraction=s.data_fraction,
    )
    if torso and torso.initial_carry:

        def renewed(train_state: TrainState, batch: Transition) -> Transition:
            networks = Apply(train_state.params, train_state.state, jax.random.key(0))
            return burned_in(networks, batch, torso, s.burn_in)

        learner, windows = Rewrite(renewed, agent.learner), -(-s.batch_size // s.sequence_length)
        replay = replay.replace(learner=learner, batch_size=windows, length=s.sequence_length, before=s.burn_in)
    return dataclasses.replace(agent, learner=replay)


def with_entropies(agent: Agent, entropy: Entropy, *, warmup: int) -> Agent:
    """`agent`, storing the policy's `entropy(apply, batch, key)` with each step for `NStep` to sum.

    It is measured once, when the step is taken. So it belongs to the policy that earned the window's rewards, and
    an update runs no network for it. Steps of the warm-up, and recorded ones, count as a uniform policy's.
    """

    def measured(train_state: TrainState, batch: Transition) -> Transition:
        networks_key, key = jax.random.split(jax.random.fold_in(jax.random.key(0), train_state.step))
        own = entropy(Apply(train_state.params, train_state.state, networks_key), batch.flatten(), key)
        acted = jnp.where(train_state.step <= warmup, _uniform_entropy(agent.spaces, batch.flatten()), own)
        return batch.with_extras(entropy=acted.reshape(batch.shape))

    return dataclasses.replace(agent, learner=_AddExtras(measured, agent.learner))


class _AddExtras(Rewrite):
    """A `Rewrite` that only adds extras, which it computes from the batch as the networks read it."""

    def reading_through(self, view: View) -> Learner:
        def rewrite(train_state: TrainState, batch: Transition) -> Transition:
            return batch.replace(extras=self.rewrite(train_state, view(train_state, batch)).extras)

        return _AddExtras(rewrite, viewing(self.learner, view))


def _uniform_entropy(spaces: Spaces, batch: Transition) -> Float:
    if spaces.discrete:
        return categoricals(spaces, jnp.zeros((*batch.shape, *spaces.choices)), batch.obs).entropy()
    return spaces.action_size * math.log(2)
