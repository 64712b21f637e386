"""Adds to a bare agent whatever a group of keywords asks for."""

import dataclasses
from typing import Any

import optax
from jax import Array

from jaxrl.core import Agent, Apply, Float, OfflineAgent, Transition
from jaxrl.errors import UsageError
from jaxrl.objectives.encode import encode
from jaxrl.wiring.bounds import with_bounded_returns
from jaxrl.wiring.curiosity import curious, curious_in_replay
from jaxrl.wiring.groups import Offline, OffPolicy, Online, Rollouts
from jaxrl.wiring.normalize import normalized
from jaxrl.wiring.previous import with_previous
from jaxrl.wiring.replay import Entropy, with_entropies, with_episodes, with_replay, with_warmup
from jaxrl.wiring.torsos import Torso, with_torso


def on_policy(agent: Agent, s: Rollouts, torso: Torso | None = None) -> Agent:
    """A bare agent that learns from fresh rollouts, with its sizes, torso, normalization and curiosity."""
    agent = dataclasses.replace(agent, num_envs=s.num_envs, horizon=s.horizon)
    if torso:
        agent = with_torso(agent, torso)
    if s.normalize:
        agent = normalized(agent, reward_gamma=s.gamma, reward_clip=s.reward_clip)
    return curious(agent, **_curiosity(s)) if s.curiosity else agent


def off_policy(
    agent: Agent,
    s: OffPolicy,
    torso: Torso | None = None,
    *,
    entropy: Entropy | None = None,
    scale_rewards: bool = True,
    return_bound: Float | None = None,
) -> Agent:
    """A bare agent that learns from batches, with a warm-up, its torso, replay, normalization and curiosity.

    Args:
        agent: Its learner is given `[batch_size]` transitions.
        s: The recipe's keywords.
        torso: What the agent's networks read, if not the observations.
        entropy: For soft values, `SoftTD.entropy` or its like, so that the inner steps of a window earn theirs.
        scale_rewards: Whether normalization brings rewards to size 1, as the usual temperatures expect.
        return_bound: For a categorical critic. Rewards are instead scaled so that the largest discounted return has
            this size, even without `normalize`. Leave the atoms some room beyond it.
    """

    def measured(apply: Apply, batch: Transition, key: Array) -> Array:
        assert entropy
        return entropy(apply, encode(apply, batch[None], torso).flatten() if torso else batch, key)

    agent = with_warmup(dataclasses.replace(agent, num_envs=s.num_envs, horizon=1), s.warmup)
    if torso:
        agent = with_torso(agent, torso)
    if s.curiosity:
        agent = curious_in_replay(agent, **_curiosity(s))
    recurrent = torso is not None and torso.initial_carry is not None
    if s.core() and not recurrent:
        raise UsageError("recurrent needs the torso that wiring.networks built. Give off_policy n.torso.")
    if recurrent or s.hindsight or s.data_fraction is not None:
        agent = with_episodes(agent, s, torso)
    else:
        sizes = {"capacity": s.capacity, "batch_size": s.batch_size, "warmup": s.warmup, "updates": s.updates}
        agent = with_replay(agent, prioritized=s.prioritized, n_step=s.n_step, gamma=s.gamma, **sizes)
    if s.n_step > 1 and entropy:
        agent = with_entropies(agent, measured, warmup=s.warmup)
    scale_rewards = scale_rewards and s.normalize and return_bound is None
    if s.normalize:
        reward_gamma = 0.0 if scale_rewards and not s.hindsight else None
        agent = normalized(agent, reward_gamma=reward_gamma)
    if return_bound is not None:
        agent = with_bounded_returns(agent, gamma=s.gamma, bound=return_bound)
    elif scale_rewards and s.hindsight:  # Rewards that are rare when acting are common in replay, so the largest is 1.
        agent = with_bounded_returns(agent, gamma=0.0, bound=1.0)
    if s.reminders() and s.curiosity:
        raise UsageError(f"curiosity's model would read the answer in {s.reminders()[0]}. Leave one of the two out.")
    return with_previous(agent) if s.reminders() else agent


def offline(agent: Agent, s: Offline, torso: Torso | None = None) -> Agent:
    """A bare agent as an `OfflineAgent`, with its torso and normalization. Its `horizon` is a window's length."""
    if s.batch_size % agent.horizon:
        raise UsageError(
            f"batch_size={s.batch_size} does not split into windows of horizon={agent.horizon}. Change one."
        )
    fields = {field.name: getattr(agent, field.name) for field in dataclasses.fields(agent)}
    agent = dataclasses.replace(OfflineAgent(**fields), num_envs=s.batch_size // agent.horizon)
    if torso:
        agent = with_torso(agent, torso)
    return normalized(agent) if s.normalize else agent


def _curiosity(s: Online) -> dict[str, Any]:
    return {
        "model": s.curiosity_model,
        "weight": s.curiosity_weight,
        "width": s.curiosity_size,
        "optimizer": s.optimizer or optax.adam(s.curiosity_rate),
        "precision": s.precision,
    }
