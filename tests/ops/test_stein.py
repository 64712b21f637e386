import jax
import numpy as np
import pytest

import jaxrl.ops as ops
from jaxrl.errors import UsageError
from tests.objectives.tables import close, floats

adapt = jax.jit(ops.RBF.adapt)


def test_tanh_log_det_does_not_saturate():
    close(jax.jit(ops.tanh_log_det)(floats([0.5, 10, -10, -200])), [-0.24022901, -18.6137056, -18.6137056, -398.613706])


def test_rbf_kernel_and_its_gradient_in_the_fixed_particle():
    fixed, updated = floats([[0], [1]]), floats([[0.5], [2]])
    kernel = adapt(ops.RBF(), fixed, updated)
    value, grad = jax.jit(jax.vmap(jax.vmap(jax.value_and_grad(kernel), (None, 0)), (0, None)))(fixed, updated)
    close(kernel.bandwidth, 0.36067376)
    close(value, [[0.5, 1.5258789e-05], [0.5, 0.0625]], atol=0)
    close(grad[..., 0], [[1.38629436, 0.00016922539], [-1.38629436, 0.34657359]], atol=0)


@pytest.mark.parametrize(("fixed", "updated"), [(3, 5), (8, 8), (40, 30)])
def test_bandwidth_is_the_lower_median_of_each_set(fixed, updated):
    points = np.random.default_rng(0).normal(size=(3, fixed + updated, 2))
    points[1], points[2] = points[1].round(), 0.9  # Ties, and particles that all coincide.
    x, y = np.split(floats(points), [fixed], axis=1)
    distances = np.sort(np.square(x[:, :, None] - y[:, None]).sum(-1).reshape(3, -1))
    expected = np.maximum(distances[:, (fixed * updated - 1) // 2] / np.log(fixed), 1e-3)
    close(jax.jit(jax.vmap(ops.RBF().adapt))(x, y).bandwidth, expected, atol=0)


def test_stein_direction():
    fixed, updated, score = floats([[-0.5, 1], [0, 0.8], [2.49712978, -0.68323963]])[..., None]
    close(jax.jit(ops.stein_direction)(fixed, updated, score), [[1.12279159], [-0.75729]])


def test_stein_direction_with_a_fixed_bandwidth_over_a_batch():
    x, y, score = floats(np.random.default_rng(0).normal(size=(3, 2, 4, 3)))
    offset = x[:, :, None] - y[:, None]
    kernel = np.exp(-np.square(offset).sum(-1, keepdims=True) / 2)
    close(jax.jit(ops.stein_direction)(x, y, score, ops.RBF(2)), np.mean(kernel * (score[:, :, None] - offset), axis=1))


def test_the_median_needs_two_fixed_particles():
    with pytest.raises(UsageError, match="at least 2 fixed"):
        ops.stein_direction(*np.zeros((3, 1, 2), np.float32))


@pytest.mark.parametrize(
    ("function", "shapes", "message"),
    [
        (ops.stein_direction, [(4, 2), (3, 2), (4, 1)], r"fixed and score of shape.*\(4, 2\), \(4, 1\)"),
        (ops.stein_direction, [(4, 2), (3, 1), (4, 2)], r"updated of shape.*\(3, 1\)"),
        (ops.stein_direction, [(4,), (4,), (4,)], r"\[..., Kx, D\].*\(4,\)"),
        (ops.RBF().adapt, [(5, 4, 2), (5, 4, 2)], r"one set of particles.*\(5, 4, 2\)"),
    ],
)
def test_particles_of_the_wrong_shape_are_refused(function, shapes, message):
    with pytest.raises(UsageError, match=message):
        function(*map(np.zeros, shapes))
