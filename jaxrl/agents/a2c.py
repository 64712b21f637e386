"""Advantage actor-critic."""

from jaxrl.agents.actors import Sample
from jaxrl.agents.assemble import on_policy, optimizer
from jaxrl.agents.networks import Networks
from jaxrl.agents.recipe import ANY, recipe
from jaxrl.agents.settings import JointSettings
from jaxrl.core.agent import Agent
from jaxrl.core.objective import Objective
from jaxrl.core.spaces import Spaces
from jaxrl.learners import Advantages, Minimize
from jaxrl.networks import state_value
from jaxrl.objectives import Entropy, PolicyGradient, ValueLoss


class A2CSettings(JointSettings):
    learning_rate: float = 1e-3
    horizon: int = 16
    lam: float = 1.0
    entropy: float = 0.01
    value_weight: float = 1.0


def actor_critic_loss(n: Networks, s: JointSettings) -> Objective:
    """`-log pi * advantage - entropy * H + value_weight * (R - V)^2`, each term reported apart."""
    policy_loss = n.policy_loss(PolicyGradient(n.policy) - s.entropy * Entropy(n.policy))
    return n.encode(policy_loss + s.value_weight * n.critic_loss(ValueLoss(n.critic)))


@recipe(A2CSettings, ANY)
def a2c(spaces: Spaces, s: A2CSettings) -> Agent:
    """A2C, the synchronous form of Mnih et al. (2016): one gradient step on each short rollout."""
    n = Networks(spaces, s, policy=s.policy_head, critic=state_value)
    step = Minimize(actor_critic_loss(n, s), optimizer(s))
    learner = Advantages(n.critic, step, gamma=s.gamma, lam=s.lam, standardize=False, view=n.view)
    return on_policy(s, n, Sample(n.policy), learner)
