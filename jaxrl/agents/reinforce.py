"""The Monte Carlo policy gradient."""

from jaxrl.agents.actors import Sample
from jaxrl.agents.assemble import on_policy, optimizer
from jaxrl.agents.networks import Networks
from jaxrl.agents.recipe import ANY, recipe
from jaxrl.agents.settings import JointSettings
from jaxrl.core.agent import Agent
from jaxrl.core.keywords import setting
from jaxrl.core.spaces import Spaces
from jaxrl.learners import Advantages, Minimize
from jaxrl.networks import state_value
from jaxrl.objectives import Entropy, PolicyGradient, ValueLoss


class ReinforceSettings(JointSettings):
    learning_rate: float = 3e-3
    num_envs: int = 4
    horizon: int = 512
    lam: float = 1.0
    baseline: bool = setting(default=True, help="Subtract a learned value, which also completes cut-off returns.")


@recipe(ReinforceSettings, ANY)
def reinforce(spaces: Spaces, s: ReinforceSettings) -> Agent:
    """REINFORCE (Williams 1992). Without a baseline, a return that a rollout or a time limit cuts off stays cut."""
    n = Networks(spaces, s, policy=s.policy_head, critic=state_value if s.baseline else None)
    loss = n.policy_loss(PolicyGradient(n.policy) - s.entropy * Entropy(n.policy))
    if s.baseline:
        loss += s.value_weight * n.critic_loss(ValueLoss(n.critic))
    step, critic = Minimize(n.encode(loss), optimizer(s)), n.critic if s.baseline else None
    learner = Advantages(critic, step, gamma=s.gamma, lam=s.lam, standardize=s.baseline, view=n.view)
    return on_policy(s, n, Sample(n.policy), learner)
