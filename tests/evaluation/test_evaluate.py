import dataclasses
import functools
import itertools

import gymnasium
import jax
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.evaluation.policy import weights_of
from tests.training.support import QUIET, Clock, GymClock, assert_identical, pair


@functools.cache
def untrained(env=None):
    agent = rl.agents.ppo(env or Clock(), hidden=(4,))
    state = agent.init(jax.random.key(0))
    return rl.Policy(agent, state.params, state.state, state.step)


@pytest.mark.parametrize("mode", [None, *gymnasium.vector.AutoresetMode])
def test_each_copy_plays_a_fixed_share(mode):
    lengths = itertools.cycle([1, 100])
    build = [lambda: GymClock(next(lengths))] * 2
    env = gymnasium.vector.SyncVectorEnv(build, autoreset_mode=mode) if mode else build[0]
    result = rl.evaluate(untrained(), env, episodes=20)
    assert result.lengths.mean() == result.mean_return == 50.5
    assert not result.capped.any()


@pytest.mark.parametrize("env", [Clock(), GymClock])
def test_an_endless_episode_stops_at_the_cap_and_says_so(env, caplog):
    result = rl.evaluate(untrained(), env, episodes=13, max_steps=7)
    assert result.lengths.tolist() == [7] * 13
    assert result.capped.all()
    assert "13 of 13 episodes had not ended after 7 steps" in caplog.text


def test_the_cap_defaults_to_the_time_limit_or_ten_thousand(caplog):
    assert rl.evaluate(untrained(), Clock(time_limit=10_005), episodes=1).lengths.tolist() == [10_005]
    assert not caplog.text
    assert rl.evaluate(untrained(), Clock(), episodes=1).lengths.tolist() == [10_000]


@pytest.mark.parametrize("env_id", ["jaxrl/CartPole-v1", "CartPole-v1"])
def test_the_seed_decides_the_episodes_and_sampling_changes_them(env_id):
    policy, env = untrained("jaxrl/CartPole-v1"), rl.make(env_id)
    greedy, again, other = (rl.evaluate(policy, env, episodes=30, seed=seed).returns for seed in (0, 0, 1))
    assert greedy.tolist() == again.tolist() != other.tolist()
    # An untrained policy samples almost uniformly, and uniform actions balance the pole for about 22 steps.
    assert 18 < rl.evaluate(policy, env, episodes=200, sample=True).mean_return < 27


def test_a_loaded_policy_acts_alike_in_the_environments_units_and_evaluation_leaves_it_alone(tmp_path):
    agent, env = pair("sac", "jaxrl/Pendulum-v1")
    run = rl.train(agent, env, steps=30, out=tmp_path, eval_every=0, **QUIET)
    policy, obs = rl.load(tmp_path).policy, np.array([[1.0, 0.0, 3.0], [0.0, -1.0, -7.0]])
    rl.evaluate(policy, "Pendulum-v1", episodes=1)
    assert_identical(weights_of(policy), weights_of(run.policy))
    np.testing.assert_array_equal(policy(obs), run.policy(obs))
    np.testing.assert_allclose(policy(list(obs[1])), policy(obs)[1], atol=1e-6)
    assert env.action_space.contains(policy(obs[0]))
    sampled = policy(np.tile(obs[0], (500, 1)), key=jax.random.key(0))
    assert 1.9 < np.abs(sampled).max() <= 2
    assert np.median(sampled) == pytest.approx(policy(obs[0])[0], abs=0.3)


def test_a_masked_policy_asks_for_its_mask():
    policy = untrained("Taxi-v4")
    assert policy(17, action_mask=[0, 0, 0, 0, 1, 0]) == 4
    with pytest.raises(rl.UsageError, match="action_mask=mask"):
        policy(17)
    with pytest.raises(rl.UsageError, match="allows no action"):
        policy(17, action_mask=np.zeros(6))


def test_other_spaces_are_refused():
    with pytest.raises(rl.UsageError, match="other spaces than those of Pendulum-v1"):
        rl.evaluate(untrained(), "Pendulum-v1")


@pytest.mark.parametrize("env", [Clock(time_limit=2), lambda: GymClock(2)])
def test_a_policy_that_has_diverged_gets_no_score_even_where_actions_earn_nothing(env):
    policy = untrained()
    broken = dataclasses.replace(policy, params=jax.tree.map(lambda x: np.full_like(x, np.nan), policy.params))
    with pytest.raises(rl.UsageError, match="NaN or infinite return or action"):
        rl.evaluate(broken, env, episodes=1)


def test_an_episode_may_outlast_the_time_limit_that_was_found():
    copies = [lambda n=n: gymnasium.wrappers.TimeLimit(GymClock(), n) for n in (2, 5)]
    assert rl.evaluate(untrained(), gymnasium.vector.SyncVectorEnv(copies), episodes=2).lengths.tolist() == [2, 5]
