"""The optimizer that a recipe's keywords ask for."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.core.types import Float, Tree
from jaxrl.wiring.groups import Common


def optimizer(s: Common, *, rate_scale: Float = 1.0, momentum: float = 0.9) -> optax.GradientTransformation:
    """The user's optimizer, or else Adam with the settings' clipping and decay."""
    if s.optimizer is not None:
        return s.optimizer
    clip = optax.identity() if s.max_grad_norm is None else optax.clip_by_global_norm(s.max_grad_norm)
    decay = _decay(s.decay_steps) if s.decay_steps else optax.identity()
    return optax.chain(clip, optax.adam(rate_scale * s.learning_rate, b1=momentum), decay)


def _decay(steps: int) -> optax.GradientTransformationExtraArgs:
    """Scales updates linearly to 0 by environment steps, however many updates each of those brings."""

    def update(updates: Tree, state: Any, params: Tree = None, *, step: Array, **_: Any) -> tuple[Tree, Any]:
        return jax.tree.map(lambda x: x * jnp.maximum(1 - step / float(steps), 0), updates), state

    return optax.GradientTransformationExtraArgs(lambda params: optax.EmptyState(), update)
