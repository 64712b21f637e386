"""The adaptive-KL form of proximal policy optimization."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array

from jaxrl.core.apply import Apply
from jaxrl.core.errors import UsageError
from jaxrl.core.network import Network, Scalar
from jaxrl.core.objective import Objective
from jaxrl.core.summaries import masked_mean
from jaxrl.core.transition import Transition
from jaxrl.core.types import Float, Metrics
from jaxrl.objectives.checks import NON_NEGATIVE, POSITIVE, check_fields, sample_extra
from jaxrl.objectives.policies import action_log_prob, probability_ratio


class KLPenalty(Objective):
    """Per episode, `-mean(rho A) + beta k + stiffness max(k - cutoff target_kl, 0)^2`, `k = mean KL(pi_old || pi)`.

    Schulman et al. 2017, eq. 8, with the cutoff of Hafner et al. 2017. The batch is `[T, episodes]`, padded under
    `extras["mask"]`. The means are over an episode's real steps, and the loss is the mean over episodes that have
    any. It needs `extras["advantage"]` and `extras["distribution"]`, the old policy's output.

    It reports `kl` and the terms `surrogate`, `penalty` and `cutoff`, each a mean over episodes, `beta`, the count
    of episodes `over_cutoff`, and the flag `non_finite`.

    Attributes:
        policy: `obs -> distribution`.
        beta: A number, or a `Scalar` that a learner adapts between updates.
        target_kl: The KL that an update should reach.
        cutoff: The multiple of `target_kl` past which the quadratic term acts.
        stiffness: That term's coefficient.
    """

    policy: Network
    _: KW_ONLY
    beta: Float | Scalar = 1.0
    target_kl: Float = 0.01
    cutoff: Float = 2.0
    stiffness: Float = 1000.0

    def __post_init__(self) -> None:
        check_fields(self, beta=NON_NEGATIVE, target_kl=POSITIVE, cutoff=NON_NEGATIVE, stiffness=NON_NEGATIVE)

    def per_sample(self, apply: Apply, batch: Transition, key: Array) -> tuple[Array, Metrics]:
        old, log_prob = batch.extra("distribution"), action_log_prob(apply, self.policy, batch)
        # With no real sample to copy, padding is zeros, and a Gaussian of scale 0 has no log-probability.
        ratio = probability_ratio(log_prob, jnp.where(batch.mask, old.log_prob(batch.action), 0))
        return -ratio * sample_extra(batch, "advantage"), {"kl": old.kl_divergence(apply(self.policy, batch.obs))}

    def aggregate(self, apply: Apply, loss: Array, reported: Metrics, batch: Transition) -> tuple[Array, Metrics]:
        if not batch.shape:
            raise UsageError("KLPenalty got a single transition; give a batch of shape [T, episodes] or [T].")
        real, beta = jnp.any(batch.mask, axis=0), apply.frozen(self.beta)
        kl = masked_mean(reported["kl"], batch.mask, axis=0)
        excess = jnp.maximum(kl - self.cutoff * self.target_kl, 0)
        terms = {
            "surrogate": masked_mean(self.sample_weight(batch) * loss, batch.mask, axis=0),
            "penalty": beta * kl,
            "cutoff": self.stiffness * jnp.square(excess),
        }
        episodes = terms["surrogate"] + terms["penalty"] + terms["cutoff"]
        total = masked_mean(episodes, real) if self.average else jnp.sum(episodes)
        means = {name: masked_mean(x, real) for name, x in (terms | {"kl": kl}).items()}
        others = {"beta": beta, "over_cutoff": jnp.sum(excess > 0), "non_finite": ~jnp.isfinite(total)}
        return total, means | {name: jnp.asarray(x, total.dtype) for name, x in others.items()}
