import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

import jaxrl as rl
from jaxrl.networks.images import channels_last, is_image
from tests.agents.abilities import Noise, assert_resumes_and_loads_exactly


def image(*shape):
    return Box(0, 255, shape, np.uint8)


def kernels(params):
    return [x.shape for x in jax.tree.leaves(params) if x.ndim == 4]


@pytest.mark.parametrize(
    "shape, height_axis",
    [((9, 12), 0), ((9, 12, 3), 0), ((3, 9, 12), 1), ((4, 9, 12, 3), 1), ((4, 3, 9, 12), 2), ((10, 10, 10), 0)],
    ids=["gray", "channels last", "channels first", "stacked, last", "stacked, first", "a cube"],
)
def test_each_layout_keeps_pixels_in_place(shape, height_axis):
    rows, columns = np.indices(shape)[height_axis : height_axis + 2]
    arranged = channels_last((100 * rows + columns)[None])
    height, width = shape[height_axis : height_axis + 2]
    assert arranged.shape == (1, height, width, np.prod(shape) // (height * width))
    assert (arranged[0] == (100 * np.arange(height)[:, None] + np.arange(width))[..., None]).all()


@pytest.mark.parametrize("space", [image(128), Box(0, 1, (10, 10)), image(4, 128), Box(0, 1, (4, 5, 5))])
def test_vectors_tables_and_stacks_of_them_are_not_images(space):
    assert not is_image(Noise(space).spaces.obs)


@pytest.mark.parametrize(
    "name, space, action, expected",
    [
        ("ppo", image(4, 84, 84), None, [(8, 8, 4, 32), (4, 4, 32, 64), (3, 3, 64, 64)]),
        ("sac", Dict(camera=image(2, 16, 16, 3), speed=Box(0, 1, (2,))), Box(-1, 1, (1,)), [(4, 4, 6, 16)]),
    ],
)
def test_actor_and_critic_share_one_convolutional_torso(name, space, action, expected):
    params = rl.agents.RECIPES[name](Noise(space, action)).shapes[0].params
    assert kernels(params["torso"]) == kernels(params) == expected


def test_a_million_atari_observations_take_one_byte_a_pixel():
    size = rl.agents.dqn(Noise(image(84, 84, 4)), capacity=1_000_000, n_step=3).footprint()["replay"]
    assert 1 < size / (1e6 * 84 * 84 * 4) < 1.01


@pytest.mark.slow
def test_a_pixel_replay_resumes_exactly_after_wrapping(tmp_path):
    env = Noise(Dict(camera=image(2, 7, 7), speed=Box(0, 200, (2,))), ending=0.9)
    sizes = {"hidden": (4,), "num_envs": 4, "capacity": 2, "batch_size": 4, "warmup": 0}
    agent = rl.agents.dqn(env, **sizes, n_step=2, normalize=False, curiosity=True, curiosity_size=4)
    assert_resumes_and_loads_exactly(agent, env, tmp_path)
    ring = rl.load(tmp_path, agent).state.slots["replay"]["ring"]
    assert (ring.sizes == ring.lengths).all() and ring.heads.any() and ring.rows.next_obs["camera"].dtype == np.uint8
