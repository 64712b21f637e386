import jax
import numpy as np
import pytest
from scipy import stats

from jaxrl.ops.permutation import permutations


def draw(count, size):
    return np.asarray(jax.jit(permutations, static_argnums=(1, 2))(jax.random.key(0), count, size))


@pytest.mark.parametrize("size", [1, 65, 257, 17 * 19, 2048])
def test_each_is_a_permutation(size):
    np.testing.assert_array_equal(np.sort(draw(3, size)), np.tile(np.arange(size), (3, 1)))


@pytest.mark.parametrize("size", [60, 256, 512])
def test_they_mix_like_a_uniform_shuffle(size):
    count = 8000
    orders = draw(count, size)
    assert stats.chisquare(np.bincount(orders[:, 0], minlength=size)).pvalue > 1e-4
    # Two samples share one of four minibatches as often as chance has it, wherever they sit on the grid.
    minibatch, chance = np.argsort(orders) // (size // 4), (size / 4 - 1) / (size - 1)
    together = np.mean(minibatch[:, 1:] == minibatch[:, :1], 0)
    assert np.abs(together - chance).max() < 4.5 * np.sqrt(chance * (1 - chance) / count)
    # Neighbors in time stay neighbors no more than by chance.
    np.testing.assert_allclose(np.mean(np.sum(np.diff(orders) == 1, 1)), 1 - 1 / size, atol=0.05)
