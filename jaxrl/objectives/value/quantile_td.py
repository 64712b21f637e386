"""The critic loss of truncated quantile critics."""

from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Apply, Float, Metrics, Network, Objective, Scalar, Transition
from jaxrl.errors import UsageError
from jaxrl.objectives.checks import FRACTION, NON_NEGATIVE, Critics, check_fields
from jaxrl.objectives.critics import quantile_values
from jaxrl.objectives.policies import policy_distribution
from jaxrl.objectives.value.bootstrap import soft_bootstrap, soft_next_action, td_errors
from jaxrl.ops.td import quantile_loss
from jaxrl.settings.rules import Rule


class QuantileTD(Objective):
    """Quantile regression of each critic on `r + d (z - alpha log pi(a' | s'))` (Kuznetsov et al. 2020).

    `z` runs over the target critics' pooled quantiles at `(s', a')`, without the highest. The loss is the quantile
    Huber loss, averaged over pairs and summed over critics. It trains the critic only, and reports `td_error`, `q`
    and `target` for the means.

    Attributes:
        policy: `obs -> distribution`, with continuous actions.
        critic: `obs, action -> Quantiles`.
        target: The critics to bootstrap from.
        alpha: The temperature, a number or a `Scalar`.
        gamma: The discount.
        drop: How many quantiles are dropped for each target critic.
    """

    fits_values = True

    policy: Network
    critic: Critics
    target: Critics
    _: KW_ONLY
    alpha: Float | Scalar = 0.2
    gamma: Float = 0.99
    drop: int = 2

    def __post_init__(self) -> None:
        whole = Rule("an integer of at least 0", kind=int, low=0)
        check_fields(self, alpha=NON_NEGATIVE, gamma=FRACTION, drop=whole)

    def per_sample(self, apply: Apply, batch: Transition, key: Array) -> tuple[Array, Metrics]:
        pi, alpha = policy_distribution(apply.frozen, self.policy, batch.next_obs), apply.frozen(self.alpha)
        action, bonus = soft_next_action(self.policy, pi, alpha, batch, key)
        atoms = jax.lax.stop_gradient(quantile_values(apply.frozen, self.target, batch.next_obs, action))
        critics, _, count = atoms.shape
        if self.drop >= count:
            raise UsageError(f"QuantileTD got drop={self.drop}; give fewer than each critic's {count} quantiles.")
        kept = jnp.sort(jnp.concatenate(atoms, axis=-1), axis=-1)[:, : critics * (count - self.drop)]
        target = soft_bootstrap(batch, self.gamma, alpha, kept + bonus[:, None])
        quantiles = quantile_values(apply, self.critic, batch.obs, batch.action)
        _, report = td_errors(jnp.mean(quantiles, axis=-1), jnp.mean(target, axis=-1))
        return jnp.sum(quantile_loss(quantiles, target[None]), axis=0), report
