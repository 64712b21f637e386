"""Normalized advantage functions."""

import operator

from jaxrl.agents.actors import Greedy, Noisy
from jaxrl.agents.assemble import off_policy, optimizer
from jaxrl.agents.networks import Networks
from jaxrl.agents.recipe import BOUNDED, recipe
from jaxrl.agents.settings import NoiseSettings
from jaxrl.core.agent import Agent
from jaxrl.core.spaces import Spaces
from jaxrl.learners import Chain, Minimize, Polyak
from jaxrl.networks import quadratic_critic
from jaxrl.objectives import NAF


class NAFSettings(NoiseSettings):
    learning_rate: float = 1e-3


@recipe(NAFSettings, BOUNDED)
def naf(spaces: Spaces, s: NAFSettings) -> Agent:
    """NAF (Gu et al. 2016): Q-learning with a critic that is quadratic in the action, so its peak is known."""
    n = Networks(spaces, s, critic=quadratic_critic)
    learner = Chain(
        Minimize(n.critic_loss(NAF(n.critic, n.target, gamma=s.gamma)), optimizer(s)),
        Polyak(n.critic, n.target, tau=s.tau),
    )
    peak = Greedy(n.critic, choose=operator.attrgetter("mean"))
    return off_policy(s, n, Noisy(peak, action_size=spaces.action_size, std=s.noise, decay=s.noise_decay), learner)
