"""Looking inside a run: its batches, its losses, its values and its curves."""

import functools

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import optax
import pytest

import jaxrl as rl
from tests.training.support import QUIET, SMALL_PPO, SMALL_SAC, Clock, GymClock, Zero, assert_identical

X = rl.Scalar("x", 3.0, positive=False)


class Square(rl.Objective):
    def per_sample(self, apply, batch, key):
        return (apply(X) - batch.reward) ** 2, {"time": batch.obs[:, 0]}


def doubled(train_state, batch):
    return batch.replace(reward=2 * batch.reward)


def replaying(env=None):
    """It never moves `x`. Its second loss has every fifth turn, and sees doubled rewards."""
    first, second = (rl.Minimize(Square(name=name), optax.sgd(0.0)) for name in ("first", "second"))
    learner = rl.Replay(rl.Chain(first, rl.Every(rl.Rewrite(doubled, second), period=5)), capacity=20, batch_size=4)
    return rl.Agent(spaces=Clock().spaces, networks=[(X,)], actor=Zero(Clock().spaces), learner=learner)


def assert_replayed(run):
    found = run.diagnose()
    assert {name: (x.value, x.gradient_norms) for name, x in found.items()} == {
        "first": (4, {"x": 4}),
        "second": (1, {"x": 2}),
    }
    assert "second" in str(found)


def test_each_loss_is_diagnosed_on_its_own_batch_and_the_run_stays_as_it_was(tmp_path):
    run = rl.train(replaying(), GymClock, steps=6, out=tmp_path, eval_every=0, log_every=2, **QUIET)
    before = jax.device_get(run.state)
    assert_replayed(run)
    batch = run.sample(70)
    assert batch.shape == (70,)
    assert set(batch.obs[:, 0].tolist()) == set(range(6))
    assert_identical(batch, run.sample(70))
    assert batch.obs.tolist() != run.sample(70, seed=1).obs.tolist()
    assert_identical(run.state, before)
    assert_replayed(rl.load(tmp_path, replaying()))  # Replay is all that it needs.

    matplotlib.use("agg")
    assert run.plot("first/loss").lines[0].get_xydata().tolist() == [[2, 4], [4, 4], [6, 4]]
    with pytest.raises(rl.UsageError, match="Did you mean 'first/loss'"):
        run.plot("first/los")
    with pytest.raises(rl.UsageError, match="1 or more"):
        run.sample(0)
    with pytest.raises(rl.UsageError, match="has no critic"):
        run.values([0.0])


@pytest.mark.slow
def test_a_sweeps_run_that_kept_no_replay_says_so(caplog):
    assert_replayed(rl.sweep(replaying, Clock(3), steps=6, seeds=1, eval_episodes=1, **QUIET)[0])
    assert "did not keep its replay" in caplog.text


def test_an_on_policy_batch_has_its_advantages_and_a_loaded_run_may_need_its_environment(tmp_path):
    learner = rl.Advantages(None, rl.Minimize(Square(), optax.sgd(0.0)), gamma=0.5, lam=1.0, standardize=False)
    agent, env = replaying().replace(learner=learner, horizon=3), functools.partial(GymClock, 3)
    rl.train(agent, env, steps=3, out=tmp_path, eval_every=0, **QUIET)
    run = rl.load(tmp_path, agent)
    with pytest.raises(rl.UsageError, match="Give env="):
        run.diagnose()
    batch = run.sample(6, env=env)
    np.testing.assert_allclose(batch.extra("advantage"), np.array([1.75, 1.5, 1])[np.int32(batch.obs[:, 0])])


def test_an_offline_run_reads_its_data_which_a_folder_lacks(tmp_path):
    spaces, learner = Clock().spaces, rl.Minimize(Square(), optax.sgd(0.0))
    agent = rl.OfflineAgent(spaces=spaces, networks=[(X,)], actor=Zero(spaces), learner=learner, num_envs=2)
    zeros, yes = np.zeros((4, 1), np.float32), np.ones(4, bool)
    data = rl.Transition(zeros, zeros, np.full(4, 8, np.float32), zeros, yes, ~yes)
    assert (
        rl.train(agent, Clock(), steps=1, data=data, out=tmp_path, eval_every=0, **QUIET).diagnose()["square"].value
        == 25
    )
    with pytest.raises(rl.UsageError, match="Give data="):
        rl.load(tmp_path, agent).diagnose()
    assert rl.load(tmp_path, agent).sample(3, data=data).reward.tolist() == [8, 8, 8]


@pytest.mark.slow
def test_a_td_error_by_hand_agrees_with_the_loss_and_the_log():
    """The target is the critic, which does not learn, so the log's error is that of the whole replay."""
    env = rl.make("jaxrl/Pendulum-v1")
    sizes = SMALL_SAC | {"capacity": 400, "batch_size": 64}
    run = rl.train(rl.agents.ddpg(env, optimizer=optax.sgd(0.0), **sizes), env, steps=400, log_every=20, **QUIET)
    batch, scale = run.sample(2048), run.reward_scale
    q, next_q = scale * run.values(batch.obs, 2 * batch.action), scale * run.values(batch.next_obs)
    error = np.abs(batch.reward + batch.discount(run.agent.settings["gamma"]) * next_q - q)
    assert scale < 0.5
    assert error.mean() == pytest.approx(run.metrics[-1]["deterministic_td/td_error"], 0.1)
    assert q.mean() == pytest.approx(run.metrics[-1]["deterministic_td/q"], abs=0.05)
    assert run.values(batch.obs[0], 2 * batch.action[0, 0]) == pytest.approx(q[0] / scale, 1e-4)
    with pytest.raises(rl.UsageError, match=r"these observations need \(2048, 1\)"):
        run.values(batch.obs, [0.0])


PENDULUM, CARTPOLE, CATCH = "jaxrl/Pendulum-v1", "jaxrl/CartPole-v1", "jaxrl/Catch-v0"


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "env_id", "keywords", "term"),
    [
        ("sac", CARTPOLE, {}, "soft_td"),
        ("sac", PENDULUM, {"n_step": 3, "prioritized": True}, "soft_td"),
        ("tqc", PENDULUM, {}, "quantile_td"),
        ("categorical_sac", PENDULUM, {"averaging": 0}, None),  # A loss sees the latest params.
        ("dqn", CARTPOLE, {"quantiles": 5}, None),
        ("naf", PENDULUM, {}, "naf"),
        ("ppo", CATCH, {}, "value_loss"),
    ],
)
def test_values_are_those_that_the_critics_loss_reports(name, env_id, keywords, term):
    env, sizes = rl.make(env_id), SMALL_PPO | {"minibatches": 1} if name == "ppo" else SMALL_SAC
    run = rl.train(getattr(rl.agents, name)(env, **sizes | keywords), env, steps=64, **QUIET)
    batch, found = run.sample(32 if name == "ppo" else 8), next(iter(run.diagnose().values()))
    reports = found.terms[term or next(iter(found.terms))].per_sample
    action = None if name == "ppo" else batch.action * (2 if env_id == PENDULUM else 1)
    ours = np.sort(run.values(batch.obs, action) * run.reward_scale)
    tolerance = 0.1 if name == "ppo" else 1e-4  # Its new steps have moved the statistics.
    np.testing.assert_allclose(ours, np.sort(reports["value" if name == "ppo" else "q"]), atol=tolerance)
    assert jnp.shape(run.values(batch.obs[0])) == ()


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "sizes"), [("ppo", SMALL_PPO), ("sac", SMALL_SAC | {"sequence_length": 4, "burn_in": 2})]
)
def test_a_recurrent_run_gives_sequences(name, sizes):
    env = rl.make(CARTPOLE)
    run = rl.train(getattr(rl.agents, name)(env, recurrent="lstm", recurrent_size=4, **sizes), env, steps=64, **QUIET)
    assert run.sample(5).shape == (8 if name == "ppo" else 4, 5)
    assert next(iter(run.diagnose().values())).gradient_norms["torso"] > 0
    with pytest.raises(rl.UsageError, match="depend on the steps before"):
        run.values(np.zeros(4))


@pytest.mark.exhaustive
def test_a_critic_that_reads_more_than_the_observation_is_diagnosed_and_gives_no_values():
    env = rl.make(CARTPOLE)
    run = rl.train(rl.agents.trpo(env, **SMALL_PPO), env, steps=32, **QUIET)
    assert [list(x.gradient_norms) for x in run.diagnose().values()] == [["policy"], ["critic"]]
    with pytest.raises(rl.UsageError, match="reads more than the observation"):
        run.values(run.sample(2).obs)


@pytest.mark.exhaustive
def test_a_teams_batch_has_a_row_for_each_agent():
    pytest.importorskip("pettingzoo")
    from tests.envs.teams.games import Cues

    env = rl.make(Cues)
    run = rl.train(rl.agents.ppo(env, **SMALL_PPO | {"minibatches": 1}), env, steps=32, **QUIET)
    (found,) = run.diagnose().values()
    assert found.terms["value_loss"].per_sample["value"].size == 32 * env.spaces.team_size
    assert not found.non_finite
