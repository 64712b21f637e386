"""Proximal policy optimization with the clipped surrogate."""

from jaxrl.agents.actors import Sample
from jaxrl.agents.assemble import on_policy, optimizer
from jaxrl.agents.networks import Networks
from jaxrl.agents.recipe import ANY, recipe
from jaxrl.agents.settings import EpochSettings, JointSettings
from jaxrl.core.agent import Agent
from jaxrl.core.keywords import setting
from jaxrl.core.spaces import Spaces
from jaxrl.learners import Advantages, Epochs, Minimize
from jaxrl.networks import state_value
from jaxrl.objectives import Entropy, PPOClip, ValueLoss


class PPOSettings(EpochSettings, JointSettings):
    """The defaults come from `benchmarks/defaults`."""

    learning_rate: float = 6e-4
    horizon: int = 128
    minibatches: int = 16
    std: float = 1.0
    epsilon: float = setting(default=0.2, help="How far the probability ratio may move from 1.", low=0)
    value_epsilon: float | None = setting(default=None, help="How far the value may move, if it is clipped.", low=0)


@recipe(PPOSettings, ANY)
def ppo(spaces: Spaces, s: PPOSettings) -> Agent:
    """PPO (Schulman et al. 2017)."""
    n = Networks(spaces, s, policy=s.policy_head, critic=state_value)
    policy_loss = n.policy_loss(PPOClip(n.policy, epsilon=s.epsilon) - s.entropy * Entropy(n.policy))
    critic_loss = n.critic_loss(ValueLoss(n.critic, epsilon=s.value_epsilon))
    step = Minimize(n.encode(policy_loss + s.value_weight * critic_loss), optimizer(s))
    minibatches = min(s.minibatches, s.num_envs) if n.recurrent else s.minibatches  # Memory needs whole sequences.
    epochs = Epochs(step, epochs=s.epochs, minibatches=minibatches, sequences=n.recurrent)
    learner = Advantages(n.critic, epochs, gamma=s.gamma, lam=s.lam, view=n.view)
    return on_policy(s, n, Sample(n.policy, record=("log_prob",)), learner)
