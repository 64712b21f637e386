"""Advantage-weighted regression on a fixed data set."""

from jaxrl.agents.actors import Sample
from jaxrl.agents.assemble import optimizer
from jaxrl.agents.networks import Networks
from jaxrl.agents.offline import OfflineSettings, offline
from jaxrl.agents.recipe import ANY, recipe
from jaxrl.core.agent import Agent
from jaxrl.core.keywords import count, setting
from jaxrl.core.spaces import Spaces
from jaxrl.learners import Advantages, Chain, Minimize
from jaxrl.networks import state_value, stochastic_policy
from jaxrl.objectives import AWR, ValueLoss


class OfflineAWRSettings(OfflineSettings):
    learning_rate: float = 1e-3
    horizon: int = count(default=8, help="Consecutive transitions in each of a batch's windows.")
    lam: float = setting(default=0.95, help="GAE's lambda.", low=0, high=1)
    temperature: float = setting(default=1.0, help="Divides the standardized advantage.", low=1e-8)
    max_weight: float = setting(default=20.0, help="The cap on a sample's weight.", low=1e-8)


@recipe(OfflineAWRSettings, ANY)
def offline_awr(spaces: Spaces, s: OfflineAWRSettings) -> Agent:
    """AWR (Peng et al. 2019), offline: fit the critic to the data's paths, and the policy to their better actions."""
    n = Networks(spaces, s, policy=stochastic_policy, critic=state_value)
    regression = n.policy_loss(AWR(n.policy, temperature=s.temperature, max_weight=s.max_weight))
    fit = Chain(
        Minimize(n.encode(n.critic_loss(ValueLoss(n.critic))), optimizer(s)),
        Minimize(n.encode(regression, train=False), optimizer(s)),
    )
    learner = Advantages(n.critic, fit, gamma=s.gamma, lam=s.lam, view=n.view)
    return offline(s, n, Sample(n.policy), learner, horizon=s.horizon)
