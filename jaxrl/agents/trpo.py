"""Trust region policy optimization."""

import dataclasses

import jax.numpy as jnp
import numpy as np

from jaxrl.agents.actors import Sample, Timed
from jaxrl.agents.assemble import on_policy, optimizer
from jaxrl.agents.networks import Networks
from jaxrl.agents.recipe import ANY, recipe
from jaxrl.agents.settings import EpochSettings
from jaxrl.core.agent import Agent
from jaxrl.core.keywords import setting
from jaxrl.core.spaces import Range, Spaces
from jaxrl.core.transition import Transition
from jaxrl.learners import Advantages, Chain, Epochs, Minimize, Rewrite, TrustRegion
from jaxrl.networks import state_value
from jaxrl.objectives import Entropy, Surrogate, ValueLoss, WeightDecay


class TRPOSettings(EpochSettings):
    learning_rate: float = 1e-3
    max_grad_norm: float | None = None
    max_kl: float = setting(default=0.01, help="The most KL per update.", low=0)
    damping: float = setting(default=0.1, help="Added to the Fisher matrix's diagonal.", low=0)
    weight_decay: float = setting(default=1e-3, help="The weight of the critic's squared weights.", low=0)


@recipe(TRPOSettings, ANY)
def trpo(spaces: Spaces, s: TRPOSettings) -> Agent:
    """TRPO (Schulman et al. 2015). Its critic reads `{"obs": obs, "time": t / time_limit}`, with a limit of 1000
    where none is declared. The learning rate, epochs and minibatches are the critic's.
    """

    def with_time(_: object, batch: Transition) -> Transition:
        now, later = (jnp.minimum((batch.extras["time"] + t) / (spaces.time_limit or 1000), 1) for t in (0, 1))
        return batch.replace(obs={"obs": batch.obs, "time": now}, next_obs={"obs": batch.next_obs, "time": later})

    timed = dataclasses.replace(spaces, obs={"obs": spaces.obs, "time": Range(np.zeros(()), np.ones(()))})
    n = Networks(spaces, s, policy=s.policy_head, critic=state_value, critic_spaces=timed)
    policy_loss = n.policy_loss(Surrogate(n.policy) - s.entropy * Entropy(n.policy))
    critic_loss = n.critic_loss(ValueLoss(n.critic) + 2 * s.weight_decay * WeightDecay(n.critic))
    update = Chain(
        TrustRegion(n.policy, policy_loss, max_kl=s.max_kl, damping=s.damping),
        Rewrite(with_time, Epochs(Minimize(critic_loss, optimizer(s)), epochs=s.epochs, minibatches=s.minibatches)),
    )
    learner = Advantages(n.critic, update, gamma=s.gamma, lam=s.lam, view=with_time)
    return on_policy(s, n, Timed(Sample(n.policy, record=("log_prob",))), learner)
