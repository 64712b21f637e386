"""The error for a NaN names the term and the network, and carries the call that shows it."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl as rl
from jaxrl.training import culprit
from tests.training.support import QUIET, Clock, GymClock, Zero

X, Y = rl.Scalar("x", 0.0, positive=False), rl.Scalar("y", 1.0, positive=False)


class Climb(rl.Objective):
    def per_sample(self, apply, batch, key):
        return -apply(X) * jnp.ones(batch.shape), {}


class Root(rl.Objective):
    """It is always 0, and its gradient is NaN once `x` has climbed to 10."""

    def per_sample(self, apply, batch, key):
        return 0 * jnp.sqrt(apply(Y) * jax.nn.relu(10 - apply.frozen(X))) + 0 * batch.reward, {}


def agent(num_envs=1):
    learner = rl.Epochs(rl.Minimize(Climb() + Root(), optax.sgd(1.0)), epochs=4, minibatches=1)
    spaces = Clock().spaces
    return rl.Agent(spaces=spaces, networks=[(X,), (Y,)], actor=Zero(spaces), learner=learner, num_envs=num_envs)


def failure(env, num_envs=1, **options):
    with pytest.raises(rl.NonFiniteError, match=f"at step {3 * num_envs};") as caught:
        rl.train(agent(num_envs), env, steps=50, eval_every=0, **QUIET, **options)
    return caught.value


def assert_shows(error):
    """The eleventh call is the third of the third rollout."""
    assert (X(error.params), Y(error.params)) == (10, 1)
    assert np.all(error.batch.obs == 2)
    found = rl.diagnose(error.loss, error.params, error.batch, error.key, error.state)
    assert found.non_finite == ("the gradient of root for the network 'y'",)
    assert found.non_finite[0] in str(error)


@pytest.mark.parametrize("env", [Clock(), GymClock])
def test_the_first_bad_call_is_found(env):
    error = failure(env)
    assert "the gradient of root for the network 'y'" in str(error)
    assert str(pickle.loads(pickle.dumps(error))) == str(error)
    assert_shows(error)


@pytest.mark.slow
def test_it_is_found_on_several_devices():
    assert_shows(failure(Clock(), 2, devices=2))


def test_a_long_search_waits_until_it_is_asked_for_and_begins_at_the_last_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(culprit, "_PATIENCE_SECONDS", 0)
    error = failure(GymClock, out=tmp_path, checkpoint_every=1)
    assert "by training again from step 2" in str(error)
    assert_shows(error)
    assert rl.load(tmp_path, agent()).steps == 2


def test_an_environments_nan_has_no_call():
    error = failure(Clock(bad="reward", bad_at=3))
    assert (error.quantity, error.batch) == ("the reward", None)
