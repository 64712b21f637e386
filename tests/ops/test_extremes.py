import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl as rl
from jaxrl.objectives.reductions import reduced


def test_the_minimum_is_exact_and_keeps_a_nan():
    values = np.array([[1, np.inf, 3, -np.inf, 0.1], [2, 5, np.nan, 0, 0.1]], np.float32)
    assert_array_equal(rl.minimum(values), np.min(values, 0))


LOWEST = {
    "critics": rl.minimum,
    "pooling": lambda q: -rl.networks.global_pool(-q.T[..., None], "max")[:, 0],
    "a user's": lambda q: reduced(lambda q: q.min(0), q),
}


@pytest.mark.parametrize("lowest", LOWEST.values(), ids=LOWEST)
def test_the_compiled_gradient_follows_the_lowest_of_two_formulas(lowest):
    def total(action, best):
        bold = -jnp.square(action - best)[:, 0]
        return lowest(jnp.stack([bold, bold - 0.8 * jax.nn.relu(action[:, 0])])).sum()

    action, best = np.random.default_rng(0).normal(size=(2, 200, 1)).astype(np.float32)
    assert_allclose(jax.jit(jax.grad(total))(action, best), -2 * (action - best) - 0.8 * (action > 0), atol=1e-5)
