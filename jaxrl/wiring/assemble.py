"""Adds to a bare agent whatever a group of keywords asks for."""

import dataclasses
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import optax
from jax import Array

from jaxrl.core import Agent, Apply, Learner, OfflineAgent, Transition, View
from jaxrl.errors import UsageError
from jaxrl.learners.averaged import Averaged
from jaxrl.learners.compose import Chain
from jaxrl.learners.episode_replay import EpisodeReplay
from jaxrl.learners.minimize import Minimize
from jaxrl.learners.replay import Replay
from jaxrl.networks.images import has_images
from jaxrl.views import Bonus, BurnIn, RandomShift, RewardSum
from jaxrl.views.hindsight import Hindsight
from jaxrl.wiring.curiosity import curious, surprise_model
from jaxrl.wiring.groups import Common, Offline, OffPolicy, Online, Rollouts
from jaxrl.wiring.normalize import normalized, with_statistics
from jaxrl.wiring.previous import PreviousRewards, with_previous
from jaxrl.wiring.replay import Entropy, acting_entropy, with_warmup
from jaxrl.wiring.rewards import Peak, RewardScale, RootMeanSquare
from jaxrl.wiring.torsos import Torso, with_torso


def on_policy(agent: Agent, s: Rollouts, torso: Torso | None = None) -> Agent:
    """Completes an agent that learns from fresh rollouts, as the keywords `s` ask.

    It sets the agent's sizes, and adds its torso, normalization, curiosity and averaging.
    """
    agent = dataclasses.replace(agent, num_envs=s.num_envs, horizon=s.horizon)
    if torso:
        agent = with_torso(agent, torso)
    if s.normalize:
        agent = normalized(agent, reward_gamma=s.gamma, reward_clip=s.reward_clip)
    if s.curiosity:
        model: dict[str, Any] = {"model": s.curiosity_model, "width": s.curiosity_size, "precision": s.precision}
        agent = curious(agent, weight=s.curiosity_weight, optimizer=_curiosity_optimizer(s), **model)
    return _averaged(agent, s)


def off_policy(
    agent: Agent,
    s: OffPolicy,
    torso: Torso | None = None,
    *,
    entropy: Entropy | None = None,
    scale_rewards: bool = True,
    return_bound: float | None = None,
    rewards: Sequence[View] = (),
) -> Agent:
    """Completes an agent that learns from replay, as the keywords `s` ask.

    It sets the agent's sizes, and adds its warm-up, torso, replay, normalization, curiosity and averaging.

    Args:
        agent: An agent whose learner takes `[batch_size]` transitions.
        s: The recipe's keywords.
        torso: What the agent's networks read, if not the observations.
        entropy: With a soft critic's loss `td`, pass `td.entropy`, so that the steps inside an n-step return earn their
            entropy too.
        scale_rewards: Whether normalization brings rewards to size 1, as the usual temperatures expect.
        return_bound: For a categorical critic. Rewards are instead scaled so that the largest discounted return has
            this size, even without `normalize`. Leave the atoms some room beyond it.
        rewards: Views that change the reward of single steps, before `n_step` sums them.
    """
    agent = with_warmup(agent.replace(num_envs=s.num_envs, horizon=1), s.warmup)
    agent = with_torso(agent, torso) if torso else agent
    spaces, learner, recurrent = agent.spaces, agent.learner, bool(torso and torso.initial_carry)
    if s.core() and not recurrent:
        raise UsageError(
            "recurrent was set, but off_policy was given no recurrent torso. Pass it n.torso, where n is "
            "the result of wiring.networks."
        )
    scale = _reward_scale(s, scale_rewards, return_bound)
    model = s.curiosity and surprise_model(agent, s.curiosity_model, s.curiosity_size, s.precision, s.reminders())

    def views() -> Iterator[View]:
        """What happens to raw steps between replay and the losses, in order."""
        if s.hindsight:
            yield Hindsight(spaces, ratio=s.hindsight)
        if s.hindsight and s.previous_reward:
            yield PreviousRewards()
        yield from rewards
        if s.n_step > 1:
            measure = acting_entropy(entropy, spaces, torso, s.warmup) if entropy else None
            yield RewardSum(s.n_step, gamma=s.gamma, signals=spaces.signals, entropy=measure)
        if torso and recurrent:
            yield BurnIn(torso, steps=s.burn_in)
        if scale:
            yield scale
        if model:  # After the scale, which it would otherwise set where rewards are sparse.
            yield Bonus(model.objective, weight=s.curiosity_weight)
        if s.augment:
            yield RandomShift(spaces) if s.augment == "shift" else _augmenting(s.augment)

    learner = Chain(learner, Minimize(model.objective, _curiosity_optimizer(s))) if model else learner
    agent = agent.replace(learner=_replay(learner, tuple(views()), agent, s, recurrent=recurrent))
    agent = with_statistics(agent, scale, observations=s.normalize)
    agent = model.added_to(agent) if model else agent
    return _averaged(with_previous(agent) if s.reminders() else agent, s)


def offline(agent: Agent, s: Offline, torso: Torso | None = None) -> Agent:
    """Completes an agent that learns from a data set, and returns it as an `OfflineAgent`.

    It adds the torso, normalization and averaging. The agent's `horizon` is the length of the windows that its learner
    gets.
    """
    if s.batch_size % agent.horizon:
        raise UsageError(
            f"batch_size={s.batch_size} does not split into windows of horizon={agent.horizon}. Change one."
        )
    fields = {field.name: getattr(agent, field.name) for field in dataclasses.fields(agent)}
    agent = dataclasses.replace(OfflineAgent(**fields), num_envs=s.batch_size // agent.horizon)
    if torso:
        agent = with_torso(agent, torso)
    return _averaged(normalized(agent) if s.normalize else agent, s)


def _averaged(agent: Agent, s: Common) -> Agent:
    """Every network is averaged, so that a critic still fits the torso that it shares with the policy."""
    networks = tuple(network for network, *_ in agent.networks)
    return agent.replace(learner=Averaged(agent.learner, networks, share=s.averaging)) if s.averaging else agent


def _reward_scale(s: OffPolicy, scale_rewards: bool, return_bound: float | None) -> RewardScale | None:
    if return_bound is not None:
        return Peak(gamma=s.gamma, bound=return_bound)
    if not (s.normalize and scale_rewards):
        return None
    # With hindsight, rewards that are rare when acting are common in replay, so the largest becomes 1.
    return Peak(gamma=0.0, bound=1.0) if s.hindsight else RootMeanSquare()


def _replay(learner: Learner, views: tuple[View, ...], agent: Agent, s: OffPolicy, *, recurrent: bool) -> Replay:
    shared: dict[str, Any] = {"views": views, "capacity": s.capacity, "updates": s.updates}
    shared |= {"warmup": s.warmup * agent.spaces.team_size, "prioritized": s.prioritized}  # It counts transitions.
    if recurrent:
        windows, length = -(-s.batch_size // s.sequence_length), s.sequence_length
        return EpisodeReplay(learner, batch_size=windows, length=length, data_fraction=s.data_fraction, **shared)
    if s.hindsight or s.data_fraction is not None:
        return EpisodeReplay(learner, batch_size=s.batch_size, data_fraction=s.data_fraction, **shared)
    return Replay(learner, batch_size=s.batch_size, share_frames=has_images(agent.spaces), **shared)


def _augmenting(augment: Any) -> Any:
    def augmented(apply: Apply, batch: Transition, key: Array) -> Transition:
        return augment(batch, key)

    try:
        inspect.signature(augment).bind("batch", "key")
    except TypeError:
        return augment  # It is a view.
    return augmented


def _curiosity_optimizer(s: Online) -> optax.GradientTransformation:
    return s.optimizer or optax.adam(s.curiosity_rate)
