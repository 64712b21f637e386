import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxrl.networks.batch_norm import BatchNorm

FIRST = jnp.array([[-1.0], [1.0]])  # The running mean is then 0, and the variance 1.
SIGMA = 1.001**0.5


def passes(layer, *batches, offset=0.0, scale=1.0):
    """After training on the batches, a function `x, is_training -> output, state`."""
    f = hk.without_apply_rng(hk.transform_with_state(lambda x, is_training: layer()(x, is_training)))
    params, state = f.init(jax.random.key(0), batches[0] if batches else FIRST, True)
    params = {"batch_norm": {name: x * scale + offset * (name == "offset") for name, x in params["batch_norm"].items()}}
    apply = jax.jit(f.apply, static_argnums=3)
    for x in batches:
        state = apply(params, state, x, True)[1]
    return lambda x, is_training: apply(params, state, x, is_training)


@pytest.mark.parametrize("is_training", [True, False])
def test_without_renormalization_it_has_the_outputs_and_state_of_haikus(is_training):
    *batches, x = np.random.default_rng(0).normal(2, 3, (3, 5, 4)).astype(np.float32)
    layers = BatchNorm, lambda: hk.BatchNorm(True, True, decay_rate=0.99, eps=1e-3)
    ours, haikus = (passes(layer, *batches, offset=0.5, scale=2.0)(x, is_training) for layer in layers)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-5, rtol=1e-5, strict=True), ours, haikus)


def test_before_any_training_it_leaves_the_size_of_its_input_alone():
    assert_allclose(passes(BatchNorm)(FIRST, False)[0], FIRST / SIGMA, rtol=1e-6)


@pytest.mark.parametrize(
    "after, x, expected",
    [
        (2, [0, 4], [-2 / 4.001**0.5, 2 / 4.001**0.5]),  # One pass is too few, so it is BatchNorm.
        (1, [0, 4], [0, 4 / SIGMA]),  # The running averages' output.
        (1, [-10, 10], [-3, 3]),  # r stops at 3,
        (1, [-0.1, 0.1], [-0.1 / 0.011**0.5 / 3, 0.1 / 0.011**0.5 / 3]),  # and at 1/3.
        (1, [-9, -7], [-5 - 1 / SIGMA, -5 + 1 / SIGMA]),  # d stops at -5.
    ],
)
def test_renormalization_corrects_the_batchs_statistics_within_limits(after, x, expected):
    layer = passes(lambda: BatchNorm(after), FIRST, offset=0.5, scale=2.0)
    assert_allclose(layer(jnp.array(x, float)[:, None], True)[0][:, 0], 2 * np.array(expected) + 0.5, atol=1e-4)


def test_the_gradient_of_renormalization_is_r_times_that_of_batch_norm():
    def gradient(after):
        return jax.grad(lambda x: passes(lambda: BatchNorm(after), FIRST)(x, True)[0][0, 0])(x)

    x = jnp.array([[0.0], [1.0], [5.0]])
    assert_allclose(gradient(1), np.sqrt(14 / 3 + 1e-3) / SIGMA * gradient(None), rtol=1e-4)
