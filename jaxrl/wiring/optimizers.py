"""The optimizer that a recipe's keywords ask for."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.core.types import Float, Params
from jaxrl.wiring.groups import Common

_FLOOR = 0.05
"""The share of the learning rate that outlasts `decay_steps`, so that a run which is extended still learns."""


def optimizer(
    s: Common,
    *,
    rate_scale: Float = 1.0,
    momentum: float = 0.9,
    epsilon: float = 1e-8,
    halving_steps: int = 0,
    faster: Mapping[str, float] | None = None,
) -> optax.GradientTransformation:
    """The user's optimizer, or else Adam with the settings' clipping and decay.

    Args:
        s: The recipe's keywords.
        rate_scale: Multiplies the learning rate.
        momentum: Adam's `b1`.
        epsilon: Adam's `eps`. Gradients that are smaller than this are no longer scaled up to full steps.
        halving_steps: The rate is also divided by `1 + step / halving_steps`, which suits a run of any length.
        faster: Factors on the learning rate of single networks, by name.
    """
    if s.optimizer is not None:
        return s.optimizer

    def share(network: str, step: Array) -> Float:
        left = jnp.maximum(1 - step / float(s.decay_steps), _FLOOR) if s.decay_steps else 1.0
        return (faster or {}).get(network, 1) * (left / (1 + step / float(halving_steps)) if halving_steps else left)

    clip = optax.identity() if s.max_grad_norm is None else optax.clip_by_global_norm(s.max_grad_norm)
    decay = _scaled(share) if s.decay_steps or halving_steps or faster else optax.identity()
    return optax.chain(clip, optax.adam(rate_scale * s.learning_rate, b1=momentum, eps=epsilon), decay)


def _scaled(share: Callable[[str, Array], Float]) -> optax.GradientTransformationExtraArgs:
    """Scales each network's updates by a function of environment steps, however many updates each of those brings."""

    def update(updates: Params, state: Any, params: Any = None, *, step: Array, **_: Any) -> tuple[Params, Any]:
        return {name: optax.tree.scale(share(name, step), x) for name, x in updates.items()}, state

    return optax.GradientTransformationExtraArgs(lambda params: optax.EmptyState(), update)
