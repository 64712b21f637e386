"""Replay is split over the devices, or says that it is not."""

import jax
import pytest

from jaxrl.core.learner import TrainState
from jaxrl.core.sharding import AXIS, spread
from jaxrl.learners.replay import Replay
from tests.learners.test_replay_frames import Keep, stream
from tests.objectives.tables import KEY


@pytest.mark.parametrize(
    ("capacity", "envs", "share_frames", "remedy"),
    [
        (30, 3, True, None),
        (30, 1, False, None),
        (30, 1, True, "capacity and num_envs multiples of 3"),
        (31, 3, True, "capacity and num_envs multiples of 3"),
        (31, 3, False, "capacity a multiple of 3"),
    ],
)
def test_a_whole_copy_on_each_device_is_told_once(capacity, envs, share_frames, remedy, caplog):
    replay, batch = Replay(Keep(), capacity=capacity, batch_size=3, share_frames=share_frames), stream(1, envs)
    with jax.set_mesh(jax.sharding.Mesh(jax.devices()[:3], (AXIS,))):
        train_state = jax.jit(replay.init)(TrainState({}), batch)
        for _ in range(2):
            jax.eval_shape(lambda: replay.update(train_state, batch, KEY))
        ring = train_state.slots["replay"]["ring"]
        images = jax.jit(spread)((ring.rows.next_obs if share_frames else ring.data.obs)["image"])
    assert images.is_fully_replicated == bool(remedy)
    assert [message.split("make ")[1] for message in caplog.messages] == [f"{remedy}."] * bool(remedy)
