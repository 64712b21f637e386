"""A trained policy reads whatever observation training reads, and to the same effect."""

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from gymnasium.vector import SyncVectorEnv

import jaxrl as rl
from jaxrl.envs.raw_obs import read_obs
from jaxrl.envs.spaces import describe
from tests.envs.support import Counter

ONE, PAIR = Box(0, 9, (1,)), Box(0, 9, (2,))


class Showing(Counter):
    def __init__(self, space, obs, info, action_space):
        super().__init__(action_space=action_space)
        self.observation_space, self.first = space, (obs, info)

    def reset(self, *, seed=None, options=None):
        return self.first


@pytest.mark.parametrize(
    ("space", "obs", "mask", "vector"),
    [
        (ONE, 3.0, None, False),
        (Dict(a=ONE, b=PAIR), {"a": 3, "b": [1, 2]}, None, False),
        (Dict(a=Discrete(4), b=PAIR), {"a": np.array([3]), "b": [1, 2]}, None, False),
        (Dict(a=ONE), {"a": np.ones(1), "note": "text"}, None, True),
        (Tuple([Discrete(4), Discrete(4)]), np.array([1, 3]), None, True),
        (PAIR, [1, 2], [np.array([1, 0]), np.array([0, 1, 1])], False),
        (PAIR, [1, 2], np.array([[0.5, 0, 0, 256, -1]]), False),
    ],
)
def test_one_observation_is_read_as_in_training(space, obs, mask, vector):
    def build():
        return Showing(space, obs, {} if mask is None else {"action_mask": mask}, MultiDiscrete([2, 3]))

    env = rl.make(SyncVectorEnv([build]) if vector else build)
    read, batch = read_obs(env.spaces, obs, mask)
    with env.open(1, 0) as stepper:
        jax.tree.map(lambda x, y: np.testing.assert_array_equal(x, y[0], strict=True), read, stepper.obs)
    assert batch == ()


def test_a_batch_may_leave_out_what_only_the_critic_reads():
    spaces = describe(Dict(a=Discrete(2, start=5), b=PAIR), Discrete(2))
    obs, batch = read_obs(spaces, {"b": np.ones((3, 2))}, optional=["a"])
    assert batch == (3,) and obs["a"].tolist() == [0, 0, 0]


def test_a_mask_is_never_ignored_like_other_undeclared_keys():
    with pytest.raises(rl.UsageError, match="action_mask"):
        read_obs(describe(Dict(a=ONE), Discrete(2)), {"a": [1], "action_mask": [1, 0]})
