import jax
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.learners import prefill as module
from jaxrl.learners.prefill import filled_replay, prefill
from tests.learners.support import KEY, Spy, close, counter, spied

DATA = counter(7, terminated=np.arange(7) == 1, truncated=np.arange(7) == 6).flatten()


@pytest.mark.parametrize("share_frames", [False, True])
def test_every_step_is_stored_once_with_its_n_step_return_and_nothing_is_learned(share_frames, monkeypatch):
    monkeypatch.setattr(module, "_BLOCK", 4)
    sizes = {"capacity": 32, "batch_size": 64, "warmup": 4, "span": 2}
    replay = rl.Replay(Spy(), prioritized=True, share_frames=share_frames, **sizes)
    learner = rl.Chain(rl.NStep(replay, steps=2, gamma=0.5), rl.Track(lambda batch: batch.obs, name="moments"))

    @jax.jit
    def run():
        filled = prefill(learner, learner.init(rl.TrainState({}), counter(1, 2)), DATA, width=2)
        live = counter(2, 2).replace(obs=counter(2, 2).obs + 50, next_obs=counter(2, 2).obs + 51)
        return filled, learner.update(filled, live, KEY)[0]

    filled, later = jax.device_get(run())
    assert (filled.slots["spy"][0], filled.slots["replay"]["seen"], filled.step) == (0, 0, 0)
    moments = filled.state["moments"]
    close([moments.count, moments.mean, moments.variance], [7, 3, 14 / 3])

    batch = spied(later).flatten()
    rows = sorted(
        set(zip(*(x.tolist() for x in (batch.obs, batch.next_obs, batch.reward, batch.terminated)), strict=True))
    )
    # The two environments get the rows 0 to 3 and 4 to 6, and no window passes from one to the other.
    recorded = [(0, 2, 0.5, True), (1, 2, 1, True), (2, 4, 3.5, False), (3, 4, 3, False)]
    recorded += [(4, 6, 6.5, False), (5, 7, 8, False), (6, 7, 6, False)]
    assert rows == [*recorded, (50, 52, 0.5, False), (150, 152, 150.5, False)]


def test_only_the_agents_own_replay_is_filled():
    assert filled_replay(rl.agents.dqn("jaxrl/CartPole-v1", curiosity=True, capacity=77).learner).capacity == 77
    assert filled_replay(rl.agents.ppo("jaxrl/CartPole-v1", curiosity=True).learner) is None
