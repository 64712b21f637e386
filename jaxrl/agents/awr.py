"""Advantage-weighted regression."""

import functools

from jaxrl.agents.actors import Sample
from jaxrl.agents.assemble import on_policy, optimizer
from jaxrl.agents.networks import Networks
from jaxrl.agents.recipe import ANY, recipe
from jaxrl.agents.settings import EpochSettings
from jaxrl.core.agent import Agent
from jaxrl.core.keywords import count, setting
from jaxrl.core.learner import Learner
from jaxrl.core.objective import Objective
from jaxrl.core.spaces import Spaces
from jaxrl.learners import Advantages, Chain, Epochs, Minimize, Recent
from jaxrl.networks import state_value, stochastic_policy
from jaxrl.objectives import AWR, BoundPenalty, Entropy, ValueLoss, WeightDecay


class AWRSettings(EpochSettings):
    learning_rate: float = 1e-3
    epochs: int = 2
    minibatches: int = 32
    std: float = 0.2
    rollouts: int = count(default=4, help="How many of the latest rollouts are replayed.")
    temperature: float = setting(default=1.0, help="Divides the standardized advantage.", low=1e-8)
    max_weight: float = setting(default=20.0, help="The cap on a sample's weight.", low=1e-8)
    weight_decay: float = setting(default=0.0, help="The weight of half the squared weights.", low=0)


@recipe(AWRSettings, ANY)
def awr(spaces: Spaces, s: AWRSettings) -> Agent:
    """AWR (Peng et al. 2019): fit the critic to recent paths, then the policy to their better actions."""
    n = Networks(spaces, s, policy=functools.partial(stochastic_policy, std=s.std, learn_std=False), critic=state_value)

    def fit(loss: Objective) -> Learner:
        epochs = Epochs(Minimize(loss, optimizer(s)), epochs=s.epochs, minibatches=s.minibatches)
        return Advantages(n.critic, epochs, gamma=s.gamma, lam=s.lam, view=n.view)

    regression = AWR(n.policy, temperature=s.temperature, max_weight=s.max_weight) - s.entropy * Entropy(n.policy)
    if spaces.bounded:
        regression += 10 * BoundPenalty(n.policy)
    learner = Chain(
        fit(n.encode(n.critic_loss(ValueLoss(n.critic) + s.weight_decay * WeightDecay(n.critic)))),
        fit(n.encode(n.policy_loss(regression + s.weight_decay * WeightDecay(n.policy)), train=False)),
    )
    memory = functools.partial(Recent, steps=(s.rollouts - 1) * s.horizon)
    return on_policy(s, n, Sample(n.policy), learner, memory=memory)
