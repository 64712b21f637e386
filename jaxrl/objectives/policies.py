"""Reads policies, with their shapes checked. Pass `apply` to train the policy, or `apply.frozen` not to."""

from collections.abc import Callable
from typing import Any, TypeAlias

import distrax
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.errors import UsageError
from jaxrl.core.network import Network
from jaxrl.core.transition import Transition
from jaxrl.core.types import Tree
from jaxrl.distributions.components import component_entropies, heads, side_by_side
from jaxrl.objectives.checks import check_actions

Forward: TypeAlias = Callable[..., Any]


def batch_size(obs: Tree) -> int:
    """The length of the one batch axis."""
    return len(jax.tree.leaves(obs)[0])


def is_distribution(output: Any) -> bool:
    """Whether a network returned a distribution and not arrays."""
    return hasattr(output, "log_prob")


def policy_distribution(apply: Forward, policy: Network, obs: Tree) -> distrax.Distribution:
    """One distribution over actions for each observation."""
    distribution, expected = apply(policy, obs), (batch_size(obs),)
    if not is_distribution(distribution):
        raise UsageError(f"Network {policy.name!r} returned {type(distribution).__name__}; return a distribution.")
    if (shape := tuple(distribution.batch_shape)) != expected:
        raise UsageError(
            f"Network {policy.name!r} returned a distribution with batch shape {shape}; expected {expected}. "
            "Make the action's dimensions one event, with rl.diagonal_normal or distrax.Independent."
        )
    return distribution


def action_log_prob(apply: Forward, policy: Network, batch: Transition) -> Array:
    """`log pi(a | s)` of the batch's actions, `[B]`."""
    distribution = policy_distribution(apply, policy, batch.obs)
    check_actions(policy, jax.eval_shape(lambda: distribution.sample(seed=0)), batch.action)
    return distribution.log_prob(batch.action)


def joint_entropy(distribution: distrax.Distribution, key: Array) -> Array:
    """The entropy of the whole action, `[B]`: exact where it has a closed form, and otherwise one sample's."""
    return jnp.sum(component_entropies(distribution, key), axis=-1)


def probability_ratio(log_prob: Array, old_log_prob: Array) -> Array:
    """`pi / pi_old`, capped at `exp(20)`: an overflow would make the gradient NaN even where the ratio is clipped."""
    return jnp.exp(jnp.minimum(log_prob - old_log_prob, 20.0))


def reparameterized_sample(policy: Network, distribution: distrax.Distribution, key: Array) -> tuple[Tree, Array]:
    """A continuous action that gradients pass through, and its log-probability."""
    action, log_prob = distribution.sample_and_log_prob(seed=key)
    if not all(jnp.issubdtype(x.dtype, jnp.floating) for x in jax.tree.leaves(action)):
        raise UsageError(
            f"Network {policy.name!r} returned a {distribution.name} with discrete actions, which this objective "
            "cannot use. Use continuous actions, or one distrax.Categorical with SoftPG and SoftTD."
        )
    return action, log_prob


def deterministic_action(apply: Forward, policy: Network, obs: Tree, like: Tree) -> Tree:
    """The actions of a policy that returns arrays, which must have the shapes of `like`."""
    action = apply(policy, obs)
    if is_distribution(action):
        raise UsageError(f"Network {policy.name!r} returned a distribution; this objective needs the action itself.")
    check_actions(policy, action, like)
    return action


def mean_action(apply: Forward, policy: Network, batch: Transition) -> Array:
    """The mean of every continuous component, `[B, D]`, for a stochastic or a deterministic policy."""
    if not is_distribution(apply(policy, batch.obs)):
        return side_by_side(jax.tree.leaves(deterministic_action(apply, policy, batch.obs, batch.action)), batch.shape)
    parts = heads(policy_distribution(apply, policy, batch.obs))
    return side_by_side([_center(head) for head in parts if jnp.issubdtype(head.dtype, jnp.floating)], batch.shape)


def _center(head: distrax.Distribution) -> Array:
    try:
        return head.mean()
    except NotImplementedError:
        return head.mode()
