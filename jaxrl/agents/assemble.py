"""What every recipe puts around its learner: an optimizer, normalization and, off-policy, replay."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.agents.actors import Explore
from jaxrl.agents.curiosity import curious
from jaxrl.agents.networks import Networks
from jaxrl.agents.normalize import Normalized, Normalizer
from jaxrl.agents.settings import OffPolicySettings, OnPolicySettings, Settings
from jaxrl.core.agent import Actor, Agent
from jaxrl.core.learner import Learner, TrainState
from jaxrl.core.transition import Transition
from jaxrl.core.types import Float, Tree
from jaxrl.learners import NStep, Replay, Rewrite
from jaxrl.networks.images import has_images

Memory = Callable[[Learner], Learner]


def optimizer(s: Settings, *, rate_scale: Float = 1.0, momentum: float = 0.9) -> optax.GradientTransformation:
    """The user's optimizer, or else Adam with the settings' clipping and decay."""
    if s.optimizer is not None:
        return s.optimizer
    clip = optax.identity() if s.max_grad_norm is None else optax.clip_by_global_norm(s.max_grad_norm)
    decay = _decay(s.decay_steps) if s.decay_steps else optax.identity()
    return optax.chain(clip, optax.adam(rate_scale * s.learning_rate, b1=momentum), decay)


def on_policy(
    s: OnPolicySettings, n: Networks, actor: Actor, learner: Learner, *, memory: Memory = lambda learner: learner
) -> Agent:
    """An agent that gives `learner` each fresh rollout, or whatever `memory` makes of them."""
    normalizer = n.normalizer.replace(reward_gamma=s.gamma, reward_clip=s.reward_clip, on_policy=True)
    return _agent(s, n, actor, learner, memory, normalizer, s.horizon)


def off_policy(
    s: OffPolicySettings,
    n: Networks,
    actor: Actor,
    learner: Learner,
    *,
    scale_rewards: bool = True,
    extras: Callable[[TrainState, Transition], dict[str, Array]] | None = None,
) -> Agent:
    """An agent that warms up on uniform actions and gives `learner` batches from replay.

    `extras` sees each fresh batch as the networks do, and returns more to store with it.
    """

    def annotated(train_state: TrainState, batch: Transition) -> Transition:
        seen = normalizer.batch(train_state, batch) if s.normalize else batch
        return batch.with_extras(**extras(train_state, seen))  # type: ignore[misc]

    def memory(learner: Learner) -> Learner:
        sizes = {"capacity": s.capacity, "batch_size": s.batch_size, "warmup": s.warmup, "updates": s.updates}
        sizes |= {"span": s.n_step}
        replay = Replay(learner, prioritized=s.prioritized, share_frames=has_images(n.spaces), **sizes)  # type: ignore[arg-type]
        windows = NStep(replay, steps=s.n_step, gamma=s.gamma) if s.n_step > 1 else replay
        return Rewrite(annotated, windows) if extras else windows

    # Rewards of size 1, unclipped: the scale that the usual temperatures and learning rates expect.
    normalizer = n.normalizer.replace(reward_gamma=0.0 if scale_rewards else None)
    actor = Explore(actor, n.spaces, probability=lambda step: step < s.warmup)
    return _agent(s, n, actor, learner, memory, normalizer, horizon=1)


def _agent(
    s: Settings, n: Networks, actor: Actor, learner: Learner, memory: Memory, normalizer: Normalizer, horizon: int
) -> Agent:
    actor = n.encoded(actor)
    if s.normalize:
        # Memory holds raw experience, which is normalized by the current statistics when it is read.
        actor, learner = Normalized(actor, normalizer), normalizer.tracking(memory(Rewrite(normalizer.batch, learner)))
    else:
        learner = memory(learner)
    agent = Agent(
        spaces=n.spaces, networks=n.examples, actor=actor, learner=learner, num_envs=s.num_envs, horizon=horizon
    )
    return curious(agent, s, normalizer.obs if s.normalize else lambda state, obs: obs) if s.curiosity else agent


def _decay(steps: int) -> optax.GradientTransformationExtraArgs:
    """Scales updates linearly to 0 by environment steps, however many updates each of those brings."""

    def update(updates: Tree, state: Any, params: Tree = None, *, step: Array, **_: Any) -> tuple[Tree, Any]:
        return jax.tree.map(lambda x: x * jnp.maximum(1 - step / float(steps), 0), updates), state

    return optax.GradientTransformationExtraArgs(lambda params: optax.EmptyState(), update)
