import distrax
import jax
import numpy as np
import pytest

from jaxrl.distributions import categorical
from jaxrl.distributions.categorical import masked_categorical
from jaxrl.distributions.quantiles import Quantiles
from jaxrl.errors import UsageError
from tests.objectives.tables import KEY, all_finite, close, floats


@jax.jit
def inspect(logits, mask):
    def loss(logits):
        pi = masked_categorical(logits, mask)
        return pi.entropy() + pi.log_prob(pi.mode()) + masked_categorical(0 * floats([1, 1, 1]), mask).kl_divergence(pi)

    pi = masked_categorical(logits, mask)
    return pi.probs, pi.sample(seed=KEY, sample_shape=100), jax.grad(loss)(logits)


@pytest.mark.parametrize(
    ("logits", "mask", "expected"),
    [
        ([0, 3e38, 0], [1, 0, 1], [0.5, 0, 0.5]),
        ([np.inf, -1e35, np.nan], [0, 1, 0], [0, 1, 0]),
        ([0, 0, 0], [1, 1, 1], [1 / 3] * 3),
    ],
)
def test_illegal_options_have_probability_zero(logits, mask, expected):
    probs, draws, grad = inspect(floats(logits), np.array(mask, np.int8))
    close(probs, expected, atol=0)
    assert set(np.asarray(draws)) == set(np.flatnonzero(mask))
    assert all_finite(grad)


def test_an_empty_mask_is_an_error_and_stays_finite_under_jit():
    with pytest.raises(UsageError, match="no legal action"):
        masked_categorical(np.zeros((2, 2)), np.array([[True, False], [False, False]]))
    assert all_finite(inspect(floats([0, 1, 2]), np.zeros(3, np.int8)))


def test_quantiles_put_equal_mass_on_each_value():
    @jax.jit
    def describe(z):
        return z.mean(), z.variance(), z.prob(floats([1, 7])), z.sample(seed=KEY, sample_shape=100)

    *moments, draws = describe(Quantiles(floats([[1, 1, 4], [5, 6, 7]])))
    close(moments, [[2, 6], [2, 2 / 3], [2 / 3, 1 / 3]])
    assert [set(column) for column in np.asarray(draws).T] == [{1, 4}, {5, 6, 7}]


def test_the_shortcuts_agree_with_distrax_on_illegal_options_and_nan():
    logits = np.random.default_rng(0).standard_normal((64, 3), np.float32)
    logits[1:32, 1], logits[0, 2] = -np.inf, np.nan

    @jax.jit
    def both(logits):
        pi, key = distrax.Categorical(logits), jax.random.key(0)
        ours = jax.value_and_grad(lambda x: categorical.entropy(distrax.Categorical(x)).sum())(logits[1:])
        theirs = jax.value_and_grad(lambda x: distrax.Categorical(x).entropy().sum())(logits[1:])
        return (*categorical.choose(pi, key), *ours), (*pi.sample_and_log_prob(seed=key), *theirs)

    (option, log_prob, *ours), (expected, expected_log_prob, *theirs) = both(logits)
    assert option.tolist() == expected.tolist()
    assert option[0] == -1
    np.testing.assert_allclose(log_prob[1:], expected_log_prob[1:], rtol=1e-6)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 1e-5, 1e-6, equal_nan=False), ours, theirs)
