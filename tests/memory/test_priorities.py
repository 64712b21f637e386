import jax
import numpy as np
import pytest

from jaxrl.memory import SumTree

KEY = jax.random.key(0)
put, draw = jax.jit(SumTree.set), jax.jit(SumTree.sample, static_argnums=2)


@pytest.mark.parametrize("capacity", [1, 8, 11])
def test_draws_follow_the_latest_priorities(capacity):
    rng, tree, expected = np.random.default_rng(0), SumTree.empty(capacity), np.zeros(capacity)
    for _ in range(8):
        values = (rng.random(capacity) * (np.arange(capacity) % 3 != 1)).astype(np.float32)
        positions, mask = rng.integers(capacity, size=6), rng.random(6) < 0.7  # Positions repeat, as samples do.
        tree = put(tree, positions, values[positions], mask)
        expected[positions[mask]] = values[positions[mask]]
        np.testing.assert_allclose(tree.total, expected.sum(), rtol=1e-6)
    counts = np.bincount(draw(tree, KEY, 5000), minlength=capacity)
    np.testing.assert_allclose(counts, 5000 * expected / expected.sum(), atol=2)
    assert not counts[expected == 0].any()


def test_a_huge_priority_leaves_no_trace_once_replaced():
    tree = SumTree.empty(8)
    for value in (1e12, 0.25):
        tree = put(tree, np.arange(6), np.array([value, 1, 1, 0, 0, 0], np.float32), np.ones(6, bool))
    assert tree.total == 2.25


@pytest.mark.parametrize("priorities", [[1.0, 2.0], [2.0, 1.0]])
def test_a_position_that_is_given_twice_gets_the_larger_priority_in_place_of_its_old_one(priorities):
    tree = SumTree.empty(4).set(np.array([1]), np.array([9.0])).set(np.array([1, 1]), np.array(priorities))
    assert tree.get(1) == tree.total == 2
