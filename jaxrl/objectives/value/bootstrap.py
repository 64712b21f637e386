"""What the TD losses share.

They stop gradients at the networks' outputs for the next state, not at the finished target. No parameter gets a
gradient through a target, but `gamma`, `alpha` and the rewards do, which is what meta-gradients need.
"""

import distrax
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Float, Metrics, Network, Transition, Tree
from jaxrl.errors import UsageError
from jaxrl.objectives.checks import check_actions, sample_extra
from jaxrl.objectives.policies import require_continuous
from jaxrl.ops.td import td_target


def bootstrap(batch: Transition, gamma: Float, next_value: Array) -> Array:
    """`r + gamma^steps (1 - terminated) v'`, for `v'` of shape `[B, ...]`."""
    return td_target(batch.reward, batch.discount(gamma), next_value)


def soft_bootstrap(batch: Transition, gamma: Float, alpha: Float, next_value: Array) -> Array:
    """`bootstrap`, where the steps inside an n-step window also earn `alpha` times their entropy."""
    if "window_entropy" in batch.extras:
        batch = batch.replace(reward=batch.reward + alpha * sample_extra(batch, "window_entropy"))
    elif "steps" in batch.extras and not (isinstance(alpha, float) and alpha == 0):
        raise UsageError(
            "A soft critic's loss was given n-step windows whose inner steps earn no entropy, which biases its values. "
            "Use n_step=1, or give wiring.off_policy the loss's entropy=. By hand, give RewardSum steps with the extra "
            "'entropy', as rl.actors.Sample(policy, record=('entropy',)) records it."
        )
    return bootstrap(batch, gamma, next_value)


def td_errors(q: Array, target: Array) -> tuple[Array, Metrics]:
    """`target - q`, `[critics, B]`, and the report of a TD loss. Prioritized replay reads its `td_error`."""
    error = target[None] - q
    return error, {"td_error": jnp.mean(jnp.abs(error), axis=0), "q": jnp.mean(q, axis=0), "target": target}


def squared_td_loss(q: Array, target: Array, *, scale: float) -> tuple[Array, Metrics]:
    """`scale * (target - q)^2`, summed over critics so that each learns as it would alone, and the report."""
    error, report = td_errors(q, target)
    return scale * jnp.sum(jnp.square(error), axis=0), report


def soft_next_action(
    policy: Network, pi: distrax.Distribution, alpha: Float, batch: Transition, key: Array
) -> tuple[Tree, Array]:
    """A continuous action `a' ~ pi`, the policy's output at `s'`, and its entropy bonus `-alpha log pi(a' | s')`."""
    action, log_prob = jax.lax.stop_gradient(pi.sample_and_log_prob(seed=key))
    require_continuous(policy, pi, action)
    check_actions(policy, action, batch.action)
    return action, -alpha * log_prob
