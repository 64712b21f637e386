import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.core import Apply
from jaxrl.training.freezing import frozen
from tests.training.support import assert_close, assert_identical

ENV = rl.make("jaxrl/Pendulum-v1")
QUIET = {"progress": False, "tensorboard": False}
X, OBS = rl.Scalar("x", 1.0), np.random.default_rng(0).normal(size=(8, 3))


class Add(rl.Learner):
    def update(self, train_state, batch, key):
        return train_state.replace(params=jax.tree.map(lambda x: x + batch, train_state.params)), rl.Aux()


def recipe(averaging):
    return rl.agents.a2c(ENV, hidden=(4,), num_envs=2, horizon=4, learning_rate=0.05, averaging=averaging)


AGENT = recipe(0.5)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return rl.train(AGENT, ENV, steps=80, out=tmp_path_factory.mktemp("run"), eval_every=80, eval_episodes=2, **QUIET)


@pytest.mark.parametrize(("share", "weights"), [(1, [1, 1, 1, 1]), (0.5, [1, 2, 3, 4]), (0, [0, 0, 0, 1])])
def test_later_params_weigh_more_by_a_power_of_their_time(share, weights):
    learner, steps = rl.Averaged(Add(), [X], share=share), np.array([3.0, -1.0, 4.0, 2.0])
    train_state = learner.init(rl.TrainState({"x": jnp.float32(9), "y": jnp.float32(0)}), None)
    for step in steps:
        train_state, _ = learner.update(train_state, step, jax.random.key(0))
    assert_close(train_state.state["averages"], {"x": np.float32(np.average([9, 12, 11, 15], weights=weights))})


def test_a_network_that_the_agent_lacks_is_named():
    with pytest.raises(rl.UsageError, match="network to average 'x'"):
        rl.Averaged(Add(), [X]).init(rl.TrainState({"y": jnp.zeros(())}), None)


def test_an_agent_keeps_one_average():
    with pytest.raises(rl.UsageError, match="averaging=0"):
        rl.Averaged(AGENT.learner, [X])


def test_a_learner_that_follows_it_counts_in_the_average():
    class Clip(rl.Learner):
        def update(self, train_state, batch, key):
            return train_state.replace(params={"x": jnp.minimum(train_state.params["x"], 1)}), rl.Aux()

    learner = rl.Chain(rl.Averaged(Add(), [X], share=1), Clip())
    train_state = learner.init(rl.TrainState({"x": jnp.float32(0)}), None)
    for _ in range(4):
        train_state, _ = learner.update(train_state, 5.0, jax.random.key(0))
    assert train_state.state["averages"]["x"] == pytest.approx(0.75)


def test_training_is_unchanged_and_only_the_policy_differs(run):
    plain = rl.train(recipe(0), ENV, steps=80, **QUIET)
    assert_close(run.state.params, plain.state.params)
    assert_identical(run.policy.params, run.state.state["averages"])
    assert_close(run.policy(OBS), dataclasses.replace(plain.policy, params=run.policy.params)(OBS))
    assert np.abs(run.policy(OBS) - plain.policy(OBS)).max() > 1e-3


def test_values_are_those_of_the_averaged_critic(run):
    def values(params):
        apply = Apply(params, run.policy.state, jax.random.key(0)).frozen
        return apply(AGENT.network("critic"), OBS) / run.reward_scale

    np.testing.assert_allclose(run.values(OBS), values(run.state.state["averages"]), rtol=1e-4)
    assert np.abs(run.values(OBS) - values(run.state.params)).max() > 1e-2


def test_a_folder_gives_the_average_and_resumes_from_the_latest_params(run):
    for best in (False, True):
        loaded = rl.load(run.out, best=best)
        assert_identical((loaded.policy.params, loaded.state.params), (run.policy.params, run.state.params))


@pytest.mark.slow
def test_a_sweep_scores_and_returns_the_average(run):
    (swept,) = rl.sweep(lambda: AGENT, ENV, steps=80, seeds=[0], eval_episodes=2, **QUIET)
    assert_close((swept.policy.params, swept.state.params), (run.policy.params, run.state.params))
    assert swept.evaluations[-1]["mean_return"] == pytest.approx(run.evaluations[-1]["mean_return"], rel=1e-4)


@pytest.mark.slow
def test_init_takes_the_average_from_a_folder_whose_agent_cannot_be_built(tmp_path):
    by_hand = AGENT.replace(name="custom", settings={}, recipe_call=None)
    source = rl.train(by_hand, ENV, steps=80, out=tmp_path, eval_every=0, **QUIET)
    for init in (tmp_path, source):
        tuned = rl.train(by_hand, ENV, steps=16, init=init, freeze="policy", **QUIET)
        assert_identical(tuned.policy.params["policy"], source.policy.params["policy"])


def test_freezing_holds_the_average_against_any_learner():
    learner = frozen(AGENT.replace(learner=rl.Averaged(Add(), [X], share=1)), ("x",)).learner
    train_state = learner.init(rl.TrainState({"x": jnp.float32(9)}), None)
    for _ in range(2):
        train_state, _ = learner.update(train_state, 1.0, jax.random.key(0))
    assert train_state.state["averages"]["x"] == 9
