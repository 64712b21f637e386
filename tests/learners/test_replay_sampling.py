import numpy as np
import pytest

import jaxrl as rl
from tests.learners.support import Spy, close, counter, learn, spied


def shares(sample, count):
    return np.bincount(sample.obs.astype(int), minlength=count) / sample.obs.size


def test_it_waits_for_the_warmup_and_draws_only_real_steps():
    path = counter(6, mask=[1, 1, 0, 1, 1, 0])
    replay = rl.Replay(Spy(9), capacity=100, batch_size=4000, warmup=5, updates=2)
    train_state, reports = learn(replay, path[:2], path[2:4], path[4:])
    close([x["spy/calls"] for x in reports], [np.nan, np.nan, 1.5])
    close(shares(spied(train_state)[0], 6), [0.25, 0.25, 0, 0.25, 0.25, 0], atol=0.03)


@pytest.mark.parametrize(("options", "exponent"), [({}, 1), ({"importance_exponent": 0.4}, 0.4)])
def test_priorities_set_the_frequencies_and_the_weights(options, exponent):
    errors, options = np.array([1, -4, 9, 16]), options | {"priority_exponent": 0.5}
    replay = rl.Replay(Spy(4), capacity=9, batch_size=2000, updates=2, prioritized=True, **options)
    path = counter(8, reward=[*errors, 0, 0, 0, 0], mask=[1, 1, 1, 1, 1, 0, 0, 0])
    seen = spied(learn(replay, path[:4], path[4:])[0])
    close(shares(seen[0], 4), 0.25, atol=1e-3)
    close(shares(seen[1], 4), [0.1, 0.2, 0.3, 0.4], atol=1e-3)
    weight = (seen[1].obs + 1.0) ** -exponent
    close(seen[1].extras["weight"], weight / weight.mean())
    if not options.get("importance_exponent"):  # Weighted, every step counts as in uniform replay.
        close(np.bincount(seen[1].obs.astype(int), seen[1].extras["weight"]) / 2000, 0.25, atol=2e-3)
    close(shares(seen[2], 5), np.array([1, 2, 3, 4, 4]) / 14, atol=1e-3)  # The newcomer has the highest so far.
    close(shares(seen[3], 5), [0.1, 0.2, 0.3, 0.4, 0], atol=1e-3)
