"""Goals as directions in a latent space (Vezhnevets et al. 2017). The last axis is that space."""

import chex
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.shapes import expecting


def unit(x: Array) -> Array:
    """`x / sqrt(|x|^2 + 1e-12)`. A zero vector stays zero, and has a finite gradient."""
    return x * jax.lax.rsqrt(jnp.sum(jnp.square(x), -1, keepdims=True) + 1e-12)


def cosine(x: Array, y: Array) -> Array:
    """The cosine of the angle between two vectors, or 0 if either is zero."""
    return jnp.sum(unit(x) * unit(y), -1)


def pool_goals(goals: Array) -> Array:
    """`[..., c, n] -> [..., n]`: the sum of the last `c` goals, through which no gradient passes (eq. 4)."""
    return jax.lax.stop_gradient(jnp.sum(goals, -2))


def intrinsic_reward(state: Array, states: Array, goals: Array) -> Array:
    """`mean_i cos(s_t - s_{t-i}, g_{t-i})`, the worker's reward for arriving in `s_t` (eq. 8). It has no gradient.

    Args:
        state: `s_t`, `[..., n]`.
        states: The `c` states before it, `[..., c, n]`.
        goals: The goals set in those states. They are zero for steps before the episode's start.
    """
    with expecting("intrinsic_reward takes state of shape [..., n], and states and goals of shape [..., c, n]"):
        chex.assert_shape([states, goals], (*state.shape[:-1], None, *state.shape[-1:]))
    return jax.lax.stop_gradient(jnp.mean(cosine(state[..., None, :] - states, goals), -1))
