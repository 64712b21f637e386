"""Normalization and the default networks keep different inputs different."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from numpy.testing import assert_allclose

import jaxrl as rl
from jaxrl.core.view import reward_scale
from jaxrl.envs.spaces import describe
from tests.agents.abilities import Noise
from tests.training.support import QUIET, Clock

RNG = np.random.default_rng(0)


def tracked(space, obs, reward=0.0, batches=4):
    """What a network and a loss see of `[N, ...]` observations and rewards once all are tracked, and the metrics."""
    spaces, shown = describe(space, Discrete(2)), rl.Network("shown", lambda obs: obs)
    bare = rl.Agent(spaces=spaces, networks=[(shown, spaces.zero_obs(1))], actor=rl.Actor(), learner=rl.Chain())
    agent, no = rl.wiring.normalized(bare), np.zeros(len(obs), bool)
    learner = agent.learner
    steps = rl.Transition(obs, no, np.broadcast_to(np.float32(reward), no.shape), obs, no, no)
    steps = jax.tree.map(lambda x: x.reshape(batches, -1, 1, *x.shape[1:]), steps)

    @jax.jit
    def run(steps):
        state = learner.init(rl.TrainState({}), steps[0])
        state, aux = jax.lax.scan(lambda state, batch: learner.update(state, batch, jax.random.key(0)), state, steps)
        flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[3:]), steps)
        seen = shown({"shown": {}}, flat.obs, state=state.state)
        return flat.replace(obs=seen, reward=flat.reward * reward_scale(state.state)), aux.metrics

    return jax.device_get(run(steps))


def vectors(*columns, **options):
    obs = np.stack(columns, -1).astype(np.float32)
    return tracked(Box(-np.inf, np.inf, obs.shape[1:]), obs, **options)[0].obs


@pytest.mark.parametrize("batches", [1, 1000])
def test_rare_values_stay_distinct_and_ordinary_ones_are_only_standardized(batches):
    rare, plain = np.zeros(1000), RNG.normal(3, 2, 1000)
    rare[:5] = 1, 2, 1, 2, 1
    found, z = vectors(rare, plain, batches=batches), (rare - rare.mean()) / rare.std(ddof=1)
    assert_allclose(found[:2, 0], 5 + np.log(z[:2] - 4), rtol=1e-4)
    assert_allclose(found[:, 1], (plain - plain.mean()) / plain.std(ddof=1), atol=1e-3)


def test_features_and_rewards_of_any_size_come_to_about_1():
    x = RNG.uniform(0, 1, 1000)
    found = vectors(1e-9 * x, 1e-15 * x, 1e15 * x, 1e-25 * x, 0 * x, 0 * x + 0.1)
    assert_allclose(found.std(0), [1, 1, 1, x.std() / x.mean(), 0, 0], atol=0.01)
    rewards = tracked(Box(0, 1, (1,)), np.zeros((1000, 1), np.float32), 1e-12 * x)[0].reward
    assert_allclose(rewards, x / np.sqrt(np.mean(x**2)), rtol=1e-3)


@pytest.mark.parametrize(("size", "step"), [(1e20, 3), (1e20, 900), (-3e38, 900), (1e8, 900)])
def test_one_wild_observation_leaves_the_others_their_spread(size, step):
    x = RNG.normal(size=2000)
    x[step] = size
    found = vectors(x)[:, 0]
    assert 0.7 < np.delete(found, step).std() < 1.1
    assert 20 < np.sign(size) * found[step] < 100


@pytest.mark.parametrize("axis", [0, 2])
def test_each_channel_of_an_image_has_its_own_scale(axis):
    images = np.moveaxis(RNG.uniform(size=(16, 8, 8, 2)) * [1e4, 1e-2], -1, axis + 1).astype(np.float32)
    found = np.moveaxis(tracked(Box(0, 1e4, images.shape[1:]), images)[0].obs, axis + 1, -1)
    assert_allclose([found.mean((0, 1, 2)), found.std((0, 1, 2))], [[0, 0], [1, 1]], atol=1e-3)


def test_a_rare_large_reward_keeps_its_weight_and_is_reported():
    reward = np.where(np.arange(1000) == 7, -2000.0, 1.0)
    batch, metrics = tracked(Box(0, 1, (1,)), np.zeros((1000, 1), np.float32), reward, batches=1)
    assert_allclose(batch.reward[7] / batch.reward[0], -2000, rtol=1e-5)
    assert_allclose(metrics["reward/rare"], 2000 / 2999, rtol=1e-5)
    clips = [rl.agents.ppo("jaxrl/CartPole-v1", **given).learner for given in ({}, {"reward_clip": 10})]
    assert [chain.learners[2].views[0].clip for chain in clips] == [None, 10]
    for goal in (reward < 0, -reward):
        sparse = tracked(Box(0, 1, (1,)), np.zeros((1000, 1), np.float32), goal, batches=1)[1]
        assert sparse["reward/rare"] == 0


class Spike(Clock):
    def __init__(self, size):
        super().__init__(time_limit=10)
        self.size = size

    def step(self, t, action, key):
        t, obs, reward, terminated = super().step(t, action, key)
        return t, obs, jnp.where(jax.random.uniform(key) < 0.02, self.size, reward), terminated


def test_a_reward_that_overflows_the_variance_stops_the_run_with_a_clean_checkpoint(tmp_path):
    env = rl.make(Spike(1e20))
    agent = rl.agents.a2c(env, hidden=(2,), num_envs=1, horizon=1)
    with pytest.raises(rl.NonFiniteError, match="returns/variance") as stopped:
        rl.train(agent, env, steps=1000, out=tmp_path, checkpoint_every=1, eval_every=0, **QUIET)
    run = rl.load(tmp_path)
    assert run.steps == stopped.value.step - 1
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(run.state.state))


@pytest.mark.parametrize("shape", [(8, 8), (15, 16), (43, 64), (84, 84), (128, 37)])
def test_every_pixel_has_a_gradient(shape):
    spaces = describe(Box(0, 1, (*shape, 1)), Discrete(2))
    network, x = rl.Network("torso", lambda obs: rl.networks.features(spaces, obs)), jnp.ones((1, *shape, 1))
    params = jax.tree.map(lambda x: np.full(x.shape, 0.01, x.dtype), jax.eval_shape(network.init, jax.random.key(0), x))
    assert (jax.jit(jax.grad(lambda x: network(params, x).sum()))(x) > 0).all()


def test_a_margin_that_cannot_vary_is_not_convolved():
    high = np.ones((2, 45, 44), np.float32)
    high[:, 36:] = 0
    spaces = describe(Box(0 * high, high), Discrete(2))
    network = rl.Network("torso", lambda obs: rl.networks.features(spaces, obs))
    params = jax.eval_shape(network.init, jax.random.key(0), spaces.zero_obs(1))
    assert params["torso"]["image_features"]["w"].shape == (1 * 2 * 64, 512)  # As for 36 by 44 pixels.


def test_a_critic_that_costs_the_torso_is_told_once(caplog):
    def critic(obs):
        return hk.Linear(1)(hk.Flatten()(obs))[:, 0]

    env = Noise(Box(0, 255, (8, 8), np.uint8))
    rl.agents.ppo(env)
    rl.agents.ppo("jaxrl/CartPole-v1", critic=critic)
    assert not caplog.records
    assert "torso" not in rl.agents.ppo(env, critic=critic).shapes[0].params
    rl.agents.ppo(env, critic=critic, gamma=0.9)
    assert [record.message[:45] for record in caplog.records] == ["With your own critic there is no shared torso"]
