"""The optimizer that a recipe's keywords ask for."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.core.types import Float, Tree
from jaxrl.wiring.groups import Common

_FLOOR = 0.05
"""The share of the learning rate that outlasts `decay_steps`, so that a run which is extended still learns."""


def optimizer(
    s: Common, *, rate_scale: Float = 1.0, momentum: float = 0.9, epsilon: float = 1e-8, halving_steps: int = 0
) -> optax.GradientTransformation:
    """The user's optimizer, or else Adam with the settings' clipping and decay.

    `epsilon` is Adam's: gradients that are smaller are no longer scaled up to full steps.
    With `halving_steps`, the rate is also divided by `1 + step / halving_steps`, which suits a run of any length.
    """
    if s.optimizer is not None:
        return s.optimizer

    def share(step: Array) -> Array:
        left = jnp.maximum(1 - step / float(s.decay_steps), _FLOOR) if s.decay_steps else jnp.ones(())
        return left / (1 + step / float(halving_steps)) if halving_steps else left

    clip = optax.identity() if s.max_grad_norm is None else optax.clip_by_global_norm(s.max_grad_norm)
    decay = _scaled(share) if s.decay_steps or halving_steps else optax.identity()
    return optax.chain(clip, optax.adam(rate_scale * s.learning_rate, b1=momentum, eps=epsilon), decay)


def _scaled(share: Callable[[Array], Array]) -> optax.GradientTransformationExtraArgs:
    """Scales updates by a function of environment steps, however many updates each of those brings."""

    def update(updates: Tree, state: Any, params: Tree = None, *, step: Array, **_: Any) -> tuple[Tree, Any]:
        return jax.tree.map(lambda x: x * share(step), updates), state

    return optax.GradientTransformationExtraArgs(lambda params: optax.EmptyState(), update)
