"""Implicit Q-learning."""

import functools
from typing import Any

import jax

from jaxrl.agents.actors import Sample
from jaxrl.agents.assemble import optimizer
from jaxrl.agents.networks import Networks
from jaxrl.agents.offline import OfflineQSettings, offline
from jaxrl.agents.recipe import BOUNDED_OR_DISCRETE, recipe
from jaxrl.core.agent import Agent
from jaxrl.core.keywords import part, setting
from jaxrl.core.learner import TrainState
from jaxrl.core.spaces import Spaces
from jaxrl.core.transition import Transition
from jaxrl.learners import Chain, Minimize, Polyak, Rewrite
from jaxrl.networks import action_values, state_value, stochastic_policy
from jaxrl.objectives import AWR, ExpectileLoss, ValueTD


class IQLSettings(OfflineQSettings):
    expectile: float = setting(default=0.7, help="Which expectile of Q the value is; 0.5 is its mean.", low=0, high=1)
    temperature: float = setting(default=1 / 3, help="Divides the advantage; the paper's 1 / beta.", low=1e-8)
    max_weight: float = setting(default=100.0, help="The cap on a sample's weight.", low=1e-8)
    value: Any = part(help="Your own state-value network: a Network or a Haiku function.")


@recipe(IQLSettings, BOUNDED_OR_DISCRETE)
def iql(spaces: Spaces, s: IQLSettings) -> Agent:
    """IQL (Kostrikov et al. 2022), offline: values from the data's better actions, then regression on those."""
    policy = functools.partial(stochastic_policy, squash_mean=True)
    n = Networks(spaces, s, policy=policy, critic=action_values, value=state_value, members=s.critics)
    expectile = ExpectileLoss(n.value, n.target, expectile=s.expectile)
    value_loss = n.encode(expectile, train=False)
    regression = n.policy_loss(AWR(n.policy, temperature=s.temperature, max_weight=s.max_weight))

    def with_advantage(train_state: TrainState, batch: Transition) -> Transition:
        # A fixed key will do: it reaches only a value network that is random, as with dropout.
        _, aux = value_loss(train_state.params, batch, jax.random.key(0), train_state.state)
        return batch.with_extras(advantage=aux.per_sample[f"{expectile.name}/advantage"])

    learner = Chain(
        Minimize(value_loss, optimizer(s)),
        Rewrite(with_advantage, Minimize(n.encode(regression, train=False), optimizer(s))),
        Minimize(n.encode(n.critic_loss(ValueTD(n.critic, n.value, gamma=s.gamma))), optimizer(s)),
        Polyak(n.critic, n.target, tau=s.tau),
    )
    return offline(s, n, Sample(n.policy), learner)
