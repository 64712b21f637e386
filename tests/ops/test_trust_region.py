import functools

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl.ops as ops
from jaxrl.distributions.normal import diagonal_normal
from tests.objectives.tables import close, floats

FISHER, GRADIENT = floats([[4, 1], [1, 3]]), floats([1, 2])
STEP = np.array([0.01100964, 0.07706746])


def test_conjugate_gradient_is_exact_in_as_many_iterations_as_unknowns():
    def matvec(x):
        return {"a": 4 * x["a"] + x["b"], "b": x["a"] + 3 * x["b"]}

    def solve(iterations):
        solution = jax.jit(lambda b: ops.conjugate_gradient(matvec, b, iterations=iterations))({"a": 1.0, "b": 2.0})
        return [solution["a"], solution["b"]]

    close(solve(1), [0.25, 0.5])
    close(solve(2), [1 / 11, 7 / 11])
    close(solve(50), [1 / 11, 7 / 11])


def test_fisher_vector_product_over_real_samples():
    def gaussians(params):
        return distrax.Normal(params[0] * floats([1, 50]), jnp.exp(params[1]))

    product = jax.jit(functools.partial(ops.fisher_vector_product, gaussians, damping=0.1))
    close(product(floats([0, np.log(2)]), floats([1, 1]), mask=np.array([True, False])), [0.35, 2.1])


@jax.jit
def step(gradient=GRADIENT, bend=0.0, quartic=0.0, nan_past=1.0):
    """One step from 0 where the Fisher matrix is FISHER. The other arguments spoil the quadratic model."""

    def gain(x):
        return jnp.where(x[1] > nan_past, jnp.nan, 7 + gradient @ x - bend * x @ x)

    def distribution(x):
        return diagonal_normal((x @ np.linalg.cholesky(FISHER) * (1 + quartic * x @ x))[None], 1.0)

    return ops.trust_region_step(gain, distribution, jnp.zeros(2), damping=0.0)


def test_full_step():
    # The slight negative term keeps the KL off the bound itself, where rounding would decide.
    params, report = step(quartic=-0.01)
    close(params, STEP)
    close([report[name] for name in ("accepted", "fraction", "kl", "gain")], [1, 1, 0.01, GRADIENT @ STEP])


@pytest.mark.parametrize(
    ("spoiled", "fraction"), [({"quartic": 10.0}, 0.5), ({"bend": 52.0}, 0.25), ({"nan_past": 0.01}, 0.125)]
)
def test_line_search_backs_off_from_excess_kl_poor_gain_and_nan(spoiled, fraction):
    params, report = step(**spoiled)
    assert report["fraction"] == fraction
    close(params, fraction * STEP)


@pytest.mark.parametrize("spoiled", [{"gradient": 0 * GRADIENT}, {"gradient": np.nan * GRADIENT}, {"bend": 1e6}])
def test_a_hopeless_step_is_rejected(spoiled):
    assert not any(np.any(x) for x in jax.tree.leaves(step(**spoiled)))


def test_a_nearly_deterministic_policy_is_left_unchanged():
    def gain(logits):
        return jnp.exp(distrax.Categorical(logits).log_prob(np.array([0]))).sum()

    logits = floats([[30, -30]])
    params, report = jax.jit(functools.partial(ops.trust_region_step, gain, distrax.Categorical))(logits)
    assert not report["accepted"]
    np.testing.assert_array_equal(params, logits)
