"""Soft actor-critic."""

import functools
from typing import Any

from jax import Array

from jaxrl.agents.actors import Sample
from jaxrl.agents.assemble import optimizer
from jaxrl.agents.networks import Networks
from jaxrl.agents.recipe import BOUNDED_OR_DISCRETE, recipe
from jaxrl.agents.soft import SoftSettings, soft_off_policy
from jaxrl.core.agent import Agent
from jaxrl.core.apply import Apply
from jaxrl.core.errors import UsageError
from jaxrl.core.keywords import count, setting
from jaxrl.core.network import Scalar
from jaxrl.core.objective import Objective
from jaxrl.core.spaces import Spaces
from jaxrl.core.transition import Transition
from jaxrl.learners import Chain, Every, Minimize, Polyak
from jaxrl.networks import MLP, action_values, squashed_policy, stochastic_policy
from jaxrl.objectives import CrossTD, QuantileTD, SoftPG, SoftTD, Temperature, mean, minimum
from jaxrl.objectives.policies import joint_entropy, policy_distribution

_REDUCTIONS: dict[str, Any] = {"minimum": minimum, "mean": mean}


class SACSettings(SoftSettings):
    """The defaults come from `benchmarks/defaults`."""

    hidden: tuple[int, ...] = (128, 128)
    learning_rate: float = 1e-3
    batch_size: int = 128
    updates: int = 2
    tau: float = 0.02
    n_step: int = 3
    layer_norm: bool = True
    alpha: float = setting(default=0.1, help="The temperature, or its first value if it is learned.", low=0)
    learn_alpha: bool = setting(default=True, help="Tune the temperature toward the target entropy.")
    target_entropy: float | None = setting(default=None, help="By default minus the action's size, if continuous.")
    critics: int = count(default=2, help="Members of the critic ensemble.", high=1024)
    subset: int | None = count(default=None, help="Bootstrap from the minimum over this many random members.")
    reduce: str = setting(default="minimum", help="How the policy combines the critics.", choices=_REDUCTIONS)
    policy_delay: int = count(default=1, help="Critic updates per policy update.")
    dropout: float = setting(default=0.0, help="The critic's dropout rate.", low=0, high=0.99)
    batch_norm: bool = setting(default=False, help="Use BatchNorm in place of LayerNorm and a target network.")
    quantiles: int = count(
        default=0, help="Quantiles that each critic predicts; 0 for a plain value.", low=0, high=1024
    )
    drop: int = count(default=2, help="Highest target quantiles dropped per critic.", low=0)
    momentum: float = setting(default=0.9, help="Adam's first decay rate.", low=0, high=0.999)

    def critic_body(self) -> MLP:
        norms = {"layer_norm": self.layer_norm and not self.batch_norm, "batch_norm": self.batch_norm}
        return MLP(self.hidden, self.activation, dropout=self.dropout, **norms)


def _td_loss(n: Networks, s: SACSettings) -> Objective:
    given = [name for name in ("batch_norm", "quantiles", "subset") if getattr(s, name)]
    if len(given) > 1 or (n.spaces.discrete and (s.batch_norm or s.quantiles)):
        raise UsageError(
            f"sac takes one of batch_norm, quantiles and subset, the first two for Box actions; got {given}."
        )
    if s.batch_norm:
        return CrossTD(n.policy, n.critic, alpha=n.alpha, gamma=s.gamma)
    if s.quantiles:
        return QuantileTD(n.policy, n.critic, n.target, alpha=n.alpha, gamma=s.gamma, drop=s.drop)
    return SoftTD(n.policy, n.critic, n.target, alpha=n.alpha, gamma=s.gamma, subset=s.subset)


@recipe(SACSettings, BOUNDED_OR_DISCRETE)
def sac(spaces: Spaces, s: SACSettings) -> Agent:
    """SAC (Haarnoja et al. 2018), with a learned temperature."""
    policy = stochastic_policy if spaces.discrete else squashed_policy
    critic = functools.partial(action_values, quantiles=s.quantiles)
    alpha = Scalar("alpha", s.alpha) if s.learn_alpha else s.alpha
    n = Networks(spaces, s, policy=policy, critic=critic, members=s.critics, alpha=alpha)
    policy_loss = n.policy_loss(SoftPG(n.policy, n.critic, alpha=n.alpha, reduce=_REDUCTIONS.get(s.reduce, s.reduce)))
    if s.learn_alpha:
        policy_loss += Temperature(n.policy, n.alpha, target_entropy=s.target_entropy)
    adam = optimizer(s, momentum=s.momentum)
    learner = Chain(
        Minimize(n.encode(n.critic_loss(_td_loss(n, s))), adam),
        Every(Minimize(n.encode(policy_loss, train=False), adam), period=s.policy_delay),
        *([] if s.batch_norm else [Polyak(n.critic, n.target, tau=s.tau)]),
    )

    def entropy(apply: Apply, batch: Transition, key: Array) -> Array:
        return joint_entropy(policy_distribution(apply.frozen, n.policy, batch.obs), key)

    return soft_off_policy(s, n, Sample(n.policy), learner, entropy)
