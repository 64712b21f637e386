import itertools

import jax
import numpy as np
import pytest

import jaxrl as rl
from tests.learners.support import KEY, Spy, counter, spied


def pieces(batch, longest):
    """The observations of each episode, cut at the rollout's edges and every `longest` steps."""
    for column in range(batch.shape[1]):
        piece = []
        for t in np.flatnonzero(batch.extras["mask"][:, column]):
            piece.append(batch.obs[t, column])
            last = t + 1 == batch.shape[0] or not batch.extras["mask"][t + 1, column]
            if last or batch.terminated[t, column] or batch.truncated[t, column] or len(piece) == longest:
                yield piece
                piece = []


@pytest.mark.parametrize(("capacity", "max_length"), [(4, None), (5, 3), (40, 99)])
def test_every_step_is_used_once_and_in_its_episode(capacity, max_length):
    learner, rng = rl.Episodes(Spy(9), capacity=capacity, max_length=max_length), np.random.default_rng(0)
    run = jax.jit(lambda batch: learner.update(learner.init(rl.TrainState({}), batch), batch, KEY)[0])
    for ending, masked in itertools.product([0, 0.1, 0.4, 1], [0, 0.2, 1]):
        draws = rng.random((3, 12, 3))
        batch = counter(12, 3, terminated=draws[0] < ending, truncated=draws[1] < ending / 2, mask=draws[2] >= masked)
        seen, expected = spied(jax.device_get(run(batch))), list(pieces(batch, max_length))
        columns = zip(
            *(np.swapaxes(x, 1, 2).reshape(-1, x.shape[1]) for x in (seen.obs, seen.extras["mask"])), strict=True
        )
        assert sorted(list(obs[: mask.sum()]) for obs, mask in columns if mask.any()) == expected
        assert len(seen.obs) == -(-len(expected) // capacity)
