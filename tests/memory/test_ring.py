import collections

import jax
import numpy as np

from jaxrl.memory import Ring


def test_it_holds_what_a_deque_holds():
    rng, add = np.random.default_rng(0), jax.jit(Ring.add)
    ring, expected = Ring.empty({"x": np.zeros((1, 2), np.uint8)}, 7), collections.deque(maxlen=7)
    for batch, share in enumerate([0, 0.3, 0.3, 1, 0.5, 0, 0.9, 0.2]):  # Some batches outsize the ring.
        rows, mask = np.arange(10 * batch, 10 * batch + 10, dtype=np.uint8), rng.random(10) < share
        ring = add(ring, {"x": np.stack([rows, rows], 1)}, mask)
        expected.extend(rows[mask])
        assert ring.data["x"].dtype == np.uint8
        assert list(np.roll(np.asarray(ring.data["x"])[: int(ring.size), 1], -int(ring.head))) == list(expected)


def test_samples_are_uniform_over_the_filled_rows():
    @jax.jit
    def draw(rows):
        ring = Ring.empty(rows, 10).add(rows)
        return ring.read(ring.sample(jax.random.key(0), 9000))

    np.testing.assert_allclose(np.bincount(draw(np.array([1, 2, 3]))) / 9000, [0, 1 / 3, 1 / 3, 1 / 3], atol=0.02)
