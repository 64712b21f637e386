import numpy as np
import pytest

import jaxrl as rl
from tests.learners.support import Spy, close, counter, learn, same, spied


@pytest.mark.parametrize(("n", "horizon"), [(1, 1), (3, 1), (3, 4)])
def test_no_window_crosses_an_episode_end_or_the_write_head(n, horizon):
    path = counter(20, truncated=np.arange(20) % 3 == 2)
    replay = rl.Replay(Spy(), capacity=7, batch_size=200)
    train_state, _ = learn(
        rl.NStep(replay, steps=n, gamma=0.5), *(path[t : t + horizon] for t in range(0, 20, horizon))
    )
    sample = spied(train_state)[0]
    assert set(sample.obs) == set(range(14 - n, 21 - n))
    k = np.minimum(n, 3 - sample.obs % 3).astype(int)
    same((sample.next_obs, sample.extras["steps"]), (sample.obs + k, k))
    same(sample.truncated, sample.next_obs % 3 == 0)
    close(sample.reward, [sum(0.5**i * (t + i) for i in range(steps)) for t, steps in zip(sample.obs, k, strict=True)])
    close(sample.discount(0.5), 0.5**k)


def test_termination_and_a_masked_reset_step_end_a_window():
    path = counter(7, reward=1, terminated=[0, 1, 0, 0, 0, 0, 0], mask=[1, 1, 0, 1, 1, 1, 1])
    seen = spied(learn(rl.NStep(Spy(), steps=3, gamma=0.5), path)[0])[0, :, 0]
    real = seen[seen.extras["mask"]]
    same([real.obs, real.next_obs, real.terminated], [np.array(x) for x in ([0, 1, 3, 4], [2, 2, 6, 7], [1, 1, 0, 0])])
    close(real.reward, [1.5, 1, 1.75, 1.75])


def test_a_restart_with_new_episodes_cuts_the_window():
    path = counter(9, reward=1)
    seen = spied(learn(rl.NStep(Spy(2), steps=3, gamma=1.0), path[:2], path[7:])[0])[1, :, 0]
    close([seen.obs, seen.next_obs, seen.reward, seen.truncated], [[0, 1], [2, 2], [2, 1], [1, 1]])


@pytest.mark.parametrize("steps", [0, 3])
def test_recent_shows_the_steps_before_each_rollout(steps):
    path = counter(6, 2)
    seen = spied(learn(rl.Recent(Spy(3), steps=steps), path[:2], path[2:4], path[4:])[0])
    for index, end in enumerate([2, 4, 6]):
        real = seen.extras["mask"][index]
        same(seen.obs[index][real], path.obs[max(end - 2 - steps, 0) : end].ravel())
        assert not seen.truncated[index][real].any()
