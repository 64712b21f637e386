import chex
import jax
import numpy as np
import pytest
import rlax

import jaxrl.ops as ops
from jaxrl.errors import UsageError
from tests.objectives.tables import close, floats

Q, NEXT_Q, REWARD, TERMINATED = floats([[1, 2]] * 2), floats([[3, 4]] * 2), floats([1, 0]), np.array([False, True])


class TestWorkedNumbers(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_td_error_broadcasts_rewards_over_trailing_axes_and_holds_its_target(self):
        td_error = self.variant(ops.td_error)
        close(td_error(Q, NEXT_Q, REWARD, TERMINATED, gamma=0.9), [[2.7, 2.6], [-1, -2]])
        grads = jax.grad(lambda *q: td_error(*q, REWARD, TERMINATED, gamma=0.9).sum(), (0, 1))(Q, NEXT_Q)
        close(grads, [-np.ones((2, 2)), np.zeros((2, 2))])

    @chex.variants(with_jit=True, without_jit=True)
    def test_without_a_threshold_the_quantile_loss_is_the_pinball_loss(self):
        close(self.variant(ops.quantile_loss)(floats([0, 4]), floats([1]), huber=0), (0.25 * 1 + 0.25 * 3) / 2)


@pytest.mark.parametrize(("q", "reward"), [(Q[:, 0], REWARD), (Q, REWARD[:, None])])
def test_td_error_refuses_shapes_that_would_broadcast(q, reward):
    with pytest.raises(UsageError, match="shape"):
        ops.td_error(q, NEXT_Q, reward, TERMINATED, gamma=0.9)


@pytest.mark.parametrize(("huber", "expected"), [(1.0, [2.5, 0.125]), (None, [9, 0.25]), (0.0, [3, 0.5])])
def test_errors_of_opposite_sign_do_not_cancel(huber, expected):
    close(jax.jit(ops.td_loss)(floats([[3, -3], [0.5, 0.5]]), huber=huber), expected)


def test_quantile_loss_agrees_with_rlax():
    quantiles, targets = np.split(floats(np.random.default_rng(0).normal(0, 2, 12)), [5])
    oracle = jax.jit(lambda: rlax.quantile_regression_loss(quantiles, (floats(range(5)) + 0.5) / 5, targets, 1.0))
    close(jax.jit(ops.quantile_loss)(quantiles, targets), oracle() / 5)


def test_quadratic_q_exponentiates_only_the_diagonal():
    q = ops.QuadraticQ(floats(1), floats([0, 0]), floats([0, -1, np.log(2)]))
    value, lower = jax.jit(lambda q: (q(floats([1, 1])), q.cholesky))(q)
    close(value, -1)
    close(lower @ lower.T, [[1, -1], [-1, 5]])
    with pytest.raises(UsageError, match=r"entries \(3,\)"):
        ops.QuadraticQ(q.value, q.mean, q.mean)(q.mean)


def test_limits_that_mean_nothing_are_refused():
    with pytest.raises(UsageError, match="huber=-1"):
        ops.td_loss(floats([1]), huber=-1)
    with pytest.raises(UsageError, match="alpha=0"):
        ops.soft_value(floats([1, 2]), 0.0, alpha=0)
