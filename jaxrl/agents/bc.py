"""Behavior cloning."""

from typing import ClassVar

from jaxrl.agents.actors import Sample
from jaxrl.agents.assemble import optimizer
from jaxrl.agents.networks import Networks
from jaxrl.agents.offline import OfflineSettings, offline
from jaxrl.agents.recipe import ANY, recipe
from jaxrl.core.agent import Agent
from jaxrl.core.spaces import Spaces
from jaxrl.learners import Minimize
from jaxrl.networks import stochastic_policy
from jaxrl.objectives import BehaviorCloning


class BCSettings(OfflineSettings):
    learning_rate: float = 1e-3
    gamma: ClassVar[float] = 0.0  # type: ignore[misc]


@recipe(BCSettings, ANY)
def bc(spaces: Spaces, s: BCSettings) -> Agent:
    """Behavior cloning, offline: the policy under which the data's actions are likeliest."""
    n = Networks(spaces, s, policy=stochastic_policy)
    return offline(s, n, Sample(n.policy), Minimize(n.policy_loss(BehaviorCloning(n.policy)), optimizer(s)))
