"""Every kind of memory holds and returns the same with `jax_enable_x64` as without."""

import jax
import numpy as np
import pytest

from jaxrl.memory import EpisodeMemory
from tests.learners.test_replay_frames import feed, stream

pytestmark = pytest.mark.filterwarnings("error::FutureWarning")  # JAX's warning of a scatter that narrows its values.


@pytest.mark.parametrize("share_frames", [False, True])
@pytest.mark.parametrize("prioritized", [False, True])
def test_replay_samples_true_transitions(share_frames, prioritized):
    data = stream(12, 2, masking=0)
    with jax.enable_x64():
        _, samples = feed(data, 1, capacity=9, share_frames=share_frames, prioritized=prioritized)
    truth = data.flatten()[samples.action]
    jax.tree.map(np.testing.assert_array_equal, (samples.obs, samples.next_obs), (truth.obs, truth.next_obs))
    assert samples.action.max() == 23 and samples.action[-1].min() >= 24 - 9 - 8 * share_frames


def test_episodes_keep_their_dtypes():
    @jax.jit
    def fill():
        memory, _ = EpisodeMemory.empty(0.0, 2, 3).replace(np.full((1, 3), 0.1), np.array([1]), np.array([1]))
        return memory.append(np.array([0.2, 0.3]))[0].clear(np.array([0]))[0]

    with jax.enable_x64():
        memory = jax.device_get(fill())
    np.testing.assert_array_equal(memory.length, np.int32([0, 2]), strict=True)
    np.testing.assert_array_equal(memory.data[1, :2], np.float64([0.1, 0.3]), strict=True)
