"""The clipped surrogate of proximal policy optimization."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array

from jaxrl.core.apply import Apply
from jaxrl.core.network import Network
from jaxrl.core.objective import Objective
from jaxrl.core.transition import Transition
from jaxrl.core.types import Float, Metrics
from jaxrl.objectives.checks import NON_NEGATIVE, check_fields, sample_extra
from jaxrl.objectives.policies import joint_entropy, output_log_prob, policy_distribution, probability_ratio


class PPOClip(Objective):
    """`-min(rho A, clip(rho, 1 - epsilon, 1 + epsilon) A)`, `rho = pi / pi_old` (Schulman et al. 2017, eq. 7).

    The ratio is that of the joint action. It needs the extras `log_prob` and `advantage`, and reports `ratio`,
    `clip_fraction`, `entropy` and `kl`, the estimate `rho - 1 - log rho` of `KL(pi_old || pi)`.

    Attributes:
        policy: `obs -> distribution`.
        epsilon: How far from 1 the ratio is rewarded for moving.

    Examples:
        >>> policy = rl.Network("policy", lambda obs: distrax.Categorical(hk.Linear(2, w_init=jnp.zeros)(obs)))
        >>> key, obs, no = jax.random.key(0), jnp.ones((2, 3)), jnp.zeros(2, bool)
        >>> extras = {"log_prob": jnp.log(jnp.array([0.25, 0.5])), "advantage": jnp.ones(2)}
        >>> batch = rl.Transition(obs, jnp.array([0, 1]), jnp.zeros(2), obs, no, no, extras)
        >>> loss, aux = rl.PPOClip(policy)(policy.init(key, obs), batch, key)
        >>> print(f"{loss:.2f}")  # The ratios are 2 and 1, and the first is clipped to 1.2.
        -1.10
    """

    policy: Network
    _: KW_ONLY
    epsilon: Float = 0.2

    def __post_init__(self) -> None:
        check_fields(self, epsilon=NON_NEGATIVE)

    def per_sample(self, apply: Apply, batch: Transition, key: Array) -> tuple[Array, Metrics]:
        pi = policy_distribution(apply, self.policy, batch.obs)
        log_prob, old_log_prob = output_log_prob(self.policy, pi, batch), sample_extra(batch, "log_prob")
        ratio, advantage = probability_ratio(log_prob, old_log_prob), sample_extra(batch, "advantage")
        clipped = jnp.clip(ratio, 1 - self.epsilon, 1 + self.epsilon)
        return -jnp.minimum(ratio * advantage, clipped * advantage), {
            "ratio": ratio,
            "kl": ratio - 1 - (log_prob - old_log_prob),
            "clip_fraction": (ratio != clipped).astype(ratio.dtype),
            "entropy": joint_entropy(pi, key),
        }
