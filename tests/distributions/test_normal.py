import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.distributions.normal import SquashedNormal, diagonal_normal
from tests.objectives.tables import KEY, all_finite, close, floats

BOTH = pytest.mark.parametrize("family", [diagonal_normal, SquashedNormal])


def test_gaussian_log_prob_and_entropy():
    for scale in (np.exp(np.log(2)), np.sqrt(4)):  # From a log std, and from a variance.
        normal = diagonal_normal(floats([0]), scale)
        close(jax.jit(lambda d: (d.log_prob(floats([1])), d.entropy()))(normal), [-1.73708571, 2.11208571])


def test_entropy_sums_the_last_axis():
    entropy = jax.jit(lambda log_std: diagonal_normal(0.0, jnp.exp(log_std)).entropy())
    close(entropy(floats([[[0, 1], [2, 3]]])), [[3.83787707, 7.83787707]])


@BOTH
def test_kl(family):
    p, q = family(floats([0, 1]), floats([1, 0.5])), family(floats([1, 1]), floats([2, 1]))
    close(jax.jit(lambda p, q: (p.kl_divergence(q), q.kl_divergence(p)))(p, q), [0.76129436, 2.11370564])


def test_squashed_log_prob_on_wider_bounds():
    @jax.jit
    def log_prob(action):
        stretch = distrax.Block(distrax.ScalarAffine(0.0, 2.0), 1)
        return distrax.Transformed(SquashedNormal(jnp.zeros(1), 1.0), stretch).log_prob(action)

    close(log_prob(floats([0.92423431])), -1.4968567)


def test_squashed_samples_follow_the_density():
    @jax.jit
    def draw(distribution):
        action, log_prob = distribution.sample_and_log_prob(seed=KEY, sample_shape=4000)
        return action, log_prob, distribution.log_prob(action), distribution.mode()

    action, kept, inverted, mode = draw(SquashedNormal(floats([0.5, -1]), 0.3))
    close(kept, inverted, atol=1e-3)
    close([np.arctanh(action).mean(0), np.arctanh(action).std(0)], [[0.5, -1], [0.3, 0.3]], atol=0.02)
    close(mode, np.tanh([0.5, -1]))


def test_a_saturated_sample_keeps_its_exact_log_prob():
    action, log_prob = jax.jit(lambda: SquashedNormal(floats([20]), 1e-6).sample_and_log_prob(seed=KEY))()
    _, unsquashed = jax.jit(lambda: diagonal_normal(floats([20]), 1e-6).sample_and_log_prob(seed=KEY))()
    assert action == 1
    close(log_prob - unsquashed, 40 - np.log(4))


@pytest.mark.parametrize(("loc", "log_std"), [(20.0, 0.0), (0.0, 10.0), (0.0, -5.0)])
def test_actions_on_and_past_the_bounds_have_finite_values_and_gradients(loc, log_std):
    assert all_finite(edge_log_prob(floats([loc] * 3), log_std, floats([1, -1, 1.5])))


@jax.jit
def edge_log_prob(*arguments):
    return jax.value_and_grad(lambda m, s, a: SquashedNormal(m, jnp.exp(s)).log_prob(a), (0, 1, 2))(*arguments)


@BOTH
def test_it_is_a_safe_pytree(family):
    loc, scale, action = floats([[0, 1], [2, 3]]) / 4, floats([0.5, 2]), floats([[0.1, 0.2], [0.3, 0.4]])
    log_prob = jax.jit(lambda distribution: distribution.log_prob(action))
    expected = log_prob(family(loc, scale[:, None]))
    mapped = jax.jit(jax.vmap(family))(loc, scale)
    scanned = jax.lax.scan(lambda _, x: (None, family(*x)), None, (loc, scale))[1]
    assert (scanned.batch_shape, scanned.event_shape, scanned[1].batch_shape) == ((2,), (2,), ())
    close([log_prob(mapped), log_prob(scanned)], [expected, expected])
