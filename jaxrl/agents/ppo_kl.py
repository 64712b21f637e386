"""Proximal policy optimization with the adaptive KL penalty."""

import math

from jaxrl.agents.actors import Sample
from jaxrl.agents.assemble import on_policy, optimizer
from jaxrl.agents.networks import Networks
from jaxrl.agents.recipe import ANY, recipe
from jaxrl.agents.settings import EpochSettings, JointSettings
from jaxrl.core.agent import Agent
from jaxrl.core.keywords import setting
from jaxrl.core.learner import Learner
from jaxrl.core.network import Scalar
from jaxrl.core.once import warn_once
from jaxrl.core.spaces import Spaces
from jaxrl.learners import AdaptKL, Advantages, Chain, Episodes, Epochs, Minimize
from jaxrl.networks import state_value
from jaxrl.objectives import Entropy, KLPenalty, ValueLoss


class PPOKLSettings(EpochSettings, JointSettings):
    learning_rate: float = 1e-3
    minibatches: int = 1
    target_kl: float = setting(default=0.01, help="The KL per update that the penalty steers toward.", low=1e-8)
    per_episode: bool = setting(
        default=False, unrecorded=True, help="Learn from a few episodes at a time, weighted equally; favors short ones."
    )


@recipe(PPOKLSettings, ANY)
def ppo_kl(spaces: Spaces, s: PPOKLSettings) -> Agent:
    """PPO with a KL penalty per episode and a quadratic cutoff (Schulman et al. 2017, sec. 4; Hafner et al. 2017)."""
    n = Networks(spaces, s, policy=s.policy_head, critic=state_value, beta=Scalar("beta", 1.0))
    penalty = KLPenalty(n.policy, beta=n.beta, target_kl=s.target_kl, per_episode=s.per_episode)
    policy_loss = n.policy_loss(penalty - s.entropy * Entropy(n.policy))
    step = Minimize(n.encode(policy_loss + s.value_weight * n.critic_loss(ValueLoss(n.critic))), optimizer(s))
    columns = math.ceil(2 * s.num_envs / s.minibatches) * s.minibatches if s.per_episode else s.num_envs
    minibatches = max(parts for parts in range(1, s.minibatches + 1) if columns % parts == 0)
    if minibatches != s.minibatches:
        warn_once(
            f"ppo_kl keeps each environment's steps together, so it splits a rollout into {minibatches} minibatches, "
            f"not {s.minibatches}. Make num_envs={s.num_envs} a multiple of minibatches."
        )
    update: Learner = Chain(
        Epochs(step, epochs=s.epochs, minibatches=minibatches, sequences=True),
        AdaptKL(n.beta, n.encode(penalty), target_kl=s.target_kl),
    )
    if s.per_episode:
        update = Episodes(update, capacity=columns, max_length=spaces.time_limit)
    learner = Advantages(n.critic, update, gamma=s.gamma, lam=s.lam, view=n.view)
    return on_policy(s, n, Sample(n.policy, record=("log_prob", "distribution")), learner)
