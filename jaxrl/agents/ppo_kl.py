"""Proximal policy optimization with the adaptive KL penalty."""

import math

from jaxrl.agents.actors import Sample
from jaxrl.agents.assemble import on_policy, optimizer
from jaxrl.agents.networks import Networks
from jaxrl.agents.recipe import ANY, recipe
from jaxrl.agents.settings import EpochSettings, JointSettings
from jaxrl.core.agent import Agent
from jaxrl.core.keywords import setting
from jaxrl.core.network import Scalar
from jaxrl.core.spaces import Spaces
from jaxrl.learners import AdaptKL, Advantages, Chain, Episodes, Epochs, Minimize
from jaxrl.networks import state_value
from jaxrl.objectives import Entropy, KLPenalty, ValueLoss


class PPOKLSettings(EpochSettings, JointSettings):
    learning_rate: float = 1e-3
    minibatches: int = 1
    target_kl: float = setting(default=0.01, help="The KL per update that the penalty steers toward.", low=1e-8)


@recipe(PPOKLSettings, ANY)
def ppo_kl(spaces: Spaces, s: PPOKLSettings) -> Agent:
    """PPO with a KL penalty per episode and a quadratic cutoff (Schulman et al. 2017, sec. 4; Hafner et al. 2017)."""
    n = Networks(spaces, s, policy=s.policy_head, critic=state_value, beta=Scalar("beta", 1.0))
    penalty = KLPenalty(n.policy, beta=n.beta, target_kl=s.target_kl)
    policy_loss = n.policy_loss(penalty - s.entropy * Entropy(n.policy))
    step = Minimize(n.encode(policy_loss + s.value_weight * n.critic_loss(ValueLoss(n.critic))), optimizer(s))
    update = Chain(
        Epochs(step, epochs=s.epochs, minibatches=s.minibatches, sequences=True),
        AdaptKL(n.beta, n.encode(penalty), target_kl=s.target_kl),
    )
    rows = math.ceil(2 * s.num_envs / s.minibatches) * s.minibatches
    episodes = Episodes(update, capacity=rows, max_length=spaces.time_limit)
    learner = Advantages(n.critic, episodes, gamma=s.gamma, lam=s.lam, view=n.view)
    return on_policy(s, n, Sample(n.policy, record=("log_prob", "distribution")), learner)
