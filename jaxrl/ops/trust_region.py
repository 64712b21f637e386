"""The natural-gradient step of TRPO (Schulman et al. 2015, App. C), on pytrees of parameters."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.sparse.linalg
import optax
from jax import Array

from jaxrl.core import Float, Metrics, Tree, masked_mean
from jaxrl.errors import UsageError


def conjugate_gradient(matvec: Callable[[Tree], Tree], b: Tree, *, iterations: int = 10) -> Tree:
    """Solves `matvec(x) = b` for a positive definite map. It starts at 0 and stops once `|residual|^2 < 1e-10`."""
    return jax.scipy.sparse.linalg.cg(matvec, b, tol=0.0, atol=1e-5, maxiter=iterations)[0]


def fisher_vector_product(
    distribution_fn: Callable[[Tree], Any], params: Tree, vector: Tree, *, damping: Float, mask: Array | None = None
) -> Tree:
    """`(F + damping I) vector`, where `F` is the Hessian of the mean `KL(stop_gradient(pi) || pi)` and is never formed.

    `distribution_fn` maps `params` to a distrax distribution over a batch `[B]`, whose real samples `mask` marks.
    """
    return _curvature(_divergence(distribution_fn, params, mask), params, damping)(vector)


def trust_region_step(
    gain_fn: Callable[[Tree], Array],
    distribution_fn: Callable[[Tree], Any],
    params: Tree,
    *,
    max_kl: Float = 0.01,
    damping: Float = 0.1,
    iterations: int = 10,
    tries: int = 10,
    mask: Array | None = None,
) -> tuple[Tree, Metrics]:
    """Raises `gain_fn(params)` while the mean KL from the present `distribution_fn(params)` stays within `max_kl`.

    The full step is `s = sqrt(2 max_kl / x.Fx) x`, for `Fx = g`. The first of `s, s/2, s/4, ...` is taken that is
    finite, keeps the bound and gains over a tenth of what `g` predicts. If none of `tries` does, nothing changes.

    Returns:
        The new params, and a report: `accepted`, the `fraction` of the full step, its `kl` and the `gain` that it
        added. All are 0 for a rejected step.
    """
    start, gradient = jax.value_and_grad(gain_fn)(params)
    divergence = _divergence(distribution_fn, params, mask)
    fisher = _curvature(divergence, params, damping)
    direction = conjugate_gradient(fisher, gradient, iterations=iterations)
    curvature = optax.tree.vdot(direction, fisher(direction))
    length = jnp.sqrt(2 * max_kl / jnp.where(curvature > 0, curvature, jnp.inf))
    predicted = length * optax.tree.vdot(gradient, direction)

    def moved(fraction: Array) -> Tree:
        return optax.tree.add_scale(params, fraction * length, direction)

    def attempt(search: tuple[Array, Metrics]) -> tuple[Array, Metrics]:
        fraction = 0.5 ** search[0].astype(predicted.dtype)
        candidate = moved(fraction)
        kl, gain = divergence(candidate), gain_fn(candidate) - start
        accepted = jnp.isfinite(kl + gain + predicted) & (kl <= max_kl) & (gain > 0.1 * fraction * predicted)
        report = {"fraction": fraction, "kl": kl, "gain": gain}
        report = {name: jnp.where(accepted, x, 0).astype(predicted.dtype) for name, x in report.items()}
        return search[0] + 1, report | {"accepted": accepted}

    def searching(search: tuple[Array, Metrics]) -> Array:
        return (search[0] < tries) & ~search[1]["accepted"] & (predicted > 0)

    rejected = dict.fromkeys(("fraction", "kl", "gain"), jnp.zeros_like(predicted))
    rejected["accepted"] = jnp.zeros_like(predicted, bool)
    _, report = jax.lax.while_loop(searching, attempt, (jnp.zeros_like(predicted, int), rejected))
    return optax.tree.where(report["accepted"], moved(report["fraction"]), params), report


def exact_kl(old: Any, new: Any) -> Array:
    """`KL(old || new)`, or an error that says what to do if it has no closed form."""
    try:
        return old.kl_divergence(new)
    except NotImplementedError as error:
        raise UsageError(
            f"The policy returns a {new.name}, whose KL has no closed form. Use a Gaussian or categorical policy, or "
            "PPOClip, as in ppo, which needs no KL."
        ) from error


def _divergence(distribution_fn: Callable[[Tree], Any], params: Tree, mask: Array | None) -> Callable[[Tree], Array]:
    """The mean KL from the distribution at `params`, as a function of other params."""
    reference = distribution_fn(jax.lax.stop_gradient(params))

    def divergence(other: Tree) -> Array:
        kl = exact_kl(reference, distribution_fn(other))
        return jnp.mean(kl) if mask is None else masked_mean(kl, mask)

    return divergence


def _curvature(divergence: Callable[[Tree], Array], params: Tree, damping: Float) -> Callable[[Tree], Tree]:
    # Linearized once, so conjugate gradient does not repeat the forward and backward passes in every iteration.
    _, hessian = jax.linearize(jax.grad(divergence), params)
    return lambda vector: optax.tree.add_scale(hessian(vector), damping, vector)
