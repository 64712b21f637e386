"""Reads policies, with their shapes checked. Pass `apply` to train the policy, or `apply.frozen` not to."""

from collections.abc import Callable
from typing import Any, TypeAlias

import distrax
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Network, Transition, Tree, is_distribution
from jaxrl.distributions.components import component_entropies, heads, side_by_side
from jaxrl.distributions.foreign import standard
from jaxrl.distributions.greedy import greedy_action
from jaxrl.errors import UsageError
from jaxrl.objectives.checks import check_actions

Forward: TypeAlias = Callable[..., Any]


def batch_size(obs: Tree) -> int:
    """The length of the one batch axis."""
    return len(jax.tree.leaves(obs)[0])


def policy_distribution(apply: Forward, policy: Network, obs: Tree) -> distrax.Distribution:
    """One distribution over actions for each observation."""
    return _checked(policy, apply(policy, obs), obs)


def _checked(policy: Network, output: Any, obs: Tree) -> distrax.Distribution:
    if not is_distribution(output):
        raise UsageError(f"Network {policy.name!r} returned {type(output).__name__}; return a distribution.")
    distribution, expected = standard(output), (batch_size(obs),)
    if (shape := tuple(distribution.batch_shape)) != expected:
        raise UsageError(
            f"Network {policy.name!r} returned a distribution with batch shape {shape}; expected {expected}. "
            "Make the action's dimensions one event, with rl.diagonal_normal or distrax.Independent."
        )
    return distribution


def action_log_prob(apply: Forward, policy: Network, batch: Transition) -> Array:
    """`log pi(a | s)` of the batch's actions, `[B]`."""
    return output_log_prob(policy, apply(policy, batch.obs), batch)


def output_log_prob(policy: Network, output: Any, batch: Transition) -> Array:
    """`action_log_prob`, for a caller that has run the policy and goes on to use its output."""
    distribution = _checked(policy, output, batch.obs)
    check_actions(policy, jax.eval_shape(lambda: distribution.sample(seed=0)), batch.action)
    return distribution.log_prob(batch.action)


def joint_entropy(distribution: distrax.Distribution, key: Array) -> Array:
    """The entropy of the whole action, `[B]`: exact where it has a closed form, and otherwise one sample's."""
    return jnp.sum(component_entropies(distribution, key), axis=-1)


def require_continuous(policy: Network, distribution: distrax.Distribution, action: Tree) -> None:
    """Refuses a policy whose sampled `action` has discrete parts."""
    if not all(jnp.issubdtype(x.dtype, jnp.floating) for x in jax.tree.leaves(action)):
        raise UsageError(
            f"Network {policy.name!r} returned a {distribution.name} with discrete actions, which this objective "
            "cannot use. Use continuous actions, or one distrax.Categorical with SoftPG and SoftTD."
        )


def deterministic_action(apply: Forward, policy: Network, obs: Tree, like: Tree) -> Tree:
    """The actions of a policy that returns arrays, which must have the shapes of `like`."""
    action = apply(policy, obs)
    if is_distribution(action):
        raise UsageError(f"Network {policy.name!r} returned a distribution; this objective needs the action itself.")
    check_actions(policy, action, like)
    return action


def mean_action(policy: Network, output: Any, batch: Transition) -> Array:
    """The mean of every continuous component, `[B, D]`, from a stochastic or a deterministic policy's output."""
    if not is_distribution(output):
        check_actions(policy, output, batch.action)
        return side_by_side(jax.tree.leaves(output), batch.shape)
    parts = heads(_checked(policy, output, batch.obs))
    return side_by_side([_center(head) for head in parts if jnp.issubdtype(head.dtype, jnp.floating)], batch.shape)


def _center(head: distrax.Distribution) -> Array:
    try:
        return head.mean()
    except NotImplementedError:
        return greedy_action(head)
