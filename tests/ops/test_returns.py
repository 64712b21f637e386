import functools

import chex
import jax
import numpy as np
import pytest
import rlax

import jaxrl.ops as ops
from jaxrl.errors import UsageError
from tests.objectives.tables import close, floats

REWARD, VALUE, NEXT_VALUE = floats([[1, 1, 1, 1], [0.5, 0.4, 0.3, 0.2], [0.4, 2, 0.2, 9]])
TERMINATED, TRUNCATED = np.array([[0, 0, 0, 1], [0, 1, 0, 0]], bool)
STEPS = (REWARD, VALUE, NEXT_VALUE, TERMINATED, TRUNCATED)
gae, vtrace, discounted_returns = map(jax.jit, (ops.gae, ops.vtrace, ops.discounted_returns))


class TestWorkedNumbers(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_gae_bootstraps_after_truncation_but_not_after_termination(self):
        advantage = self.variant(ops.gae)(*STEPS, gamma=0.9, lam=0.8)
        close(advantage, [2.588, 2.4, 1.456, 0.8])
        close(advantage + VALUE, [3.088, 2.8, 1.756, 1])

    @chex.variants(with_jit=True, without_jit=True)
    def test_a_step_with_both_flags_ignores_its_next_value(self):
        steps = (REWARD, VALUE, floats([0.4, np.nan, 0.2, 9]), TERMINATED | TRUNCATED, TRUNCATED)
        close(self.variant(ops.gae)(*steps, gamma=0.9, lam=0.8), [1.292, 0.6, 1.456, 0.8])

    @chex.variants(with_jit=True, without_jit=True)
    def test_discounted_returns(self):
        close(self.variant(ops.discounted_returns)(REWARD, *STEPS[2:], gamma=0.9), [3.52, 2.8, 1.9, 1])

    @chex.variants(with_jit=True, without_jit=True)
    def test_vtrace_clips_ratios_and_is_gae_on_policy(self):
        vtrace = self.variant(ops.vtrace)
        close(vtrace(*STEPS, floats([2, 0.5, 0.8, 1.5]), gamma=0.9), [[2.44, 1.6, 1.58, 1], [1.94, 1.2, 1.28, 0.8]])
        close(vtrace(*STEPS, floats([1, 1, 1, 1]), gamma=0.9, lam=0.8)[0], [3.088, 2.8, 1.756, 1])


def test_agreement_with_rlax():
    rng = np.random.default_rng(0)
    reward, values = floats(rng.normal(size=(20, 5))), floats(rng.normal(size=(21, 5)))
    ratio, terminated = floats(rng.lognormal(size=(20, 5))), rng.random((20, 5)) < 0.2
    value, next_value, ends, discount = values[:-1], values[1:], (terminated, ratio < 0), floats(0.9 * ~terminated)

    def oracle(fn, *arrays, **settings):
        return jax.jit(jax.vmap(functools.partial(fn, **settings), 1, 1))(*arrays)

    expected = oracle(rlax.discounted_returns, reward, discount, next_value)
    close(discounted_returns(reward, next_value, *ends, gamma=0.9), expected)
    expected = oracle(
        lambda r, d, v: rlax.truncated_generalized_advantage_estimation(r, d, 0.7, v), reward, discount, values
    )
    close(gae(reward, value, next_value, *ends, gamma=0.9, lam=0.7), expected)
    inputs = (value, next_value, reward, discount, ratio)
    expected = oracle(rlax.vtrace_td_error_and_advantage, *inputs)
    close(vtrace(reward, value, next_value, *ends, ratio, gamma=0.9), (value + expected.errors, expected.pg_advantage))
    expected = oracle(rlax.vtrace, *inputs, lambda_=0.7, clip_rho_threshold=2.0)
    close(vtrace(reward, value, next_value, *ends, ratio, gamma=0.9, lam=0.7, rho_max=2.0)[0], value + expected)


def test_a_column_of_values_is_refused():
    with pytest.raises(UsageError, match=r"'value': \(4, 1\)"):
        ops.gae(REWARD, VALUE[:, None], *STEPS[2:], gamma=0.9, lam=0.8)
