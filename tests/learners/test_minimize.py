import jax
import numpy as np
import optax
import pytest

import jaxrl as rl
from tests.learners.support import KEY, Pull, X, close, counter, learn, x_at, x_of

BATCH = counter(2, reward=[1, 3])


def test_one_step_moves_only_what_the_objective_trains():
    params = x_at(0) | {"other": np.float32(7)}
    learner = rl.Minimize(Pull(), optax.chain(optax.add_decayed_weights(1.0), optax.sgd(0.25)))
    train_state, [metrics] = learn(learner, BATCH, params=params)
    close([x_of(train_state), train_state.params["other"]], [0.5, 7])
    close([metrics["pull/loss"], metrics["grad_norm/x"]], [2.5, 2])


@pytest.mark.parametrize("start", [0, 2**31 - 10])
def test_a_schedule_follows_the_clock(start):
    learner = rl.Minimize(lambda step: (step - float(start)) / 1024 * Pull(), optax.sgd(1.0))
    train_state, update = learner.init(rl.TrainState(x_at(0)).advanced(start), BATCH), jax.jit(learner.update)
    moved = [x_of(update(train_state.advanced(steps), BATCH, KEY)[0]) for steps in (0, 256, 1024)]
    close(moved, [0, 0.5, 2])


def test_a_meta_gradient_passes_through_updates():
    def after_two_steps(rate, weight):
        learner = rl.Epochs(rl.Minimize(weight * Pull(), optax.sgd(rate)), epochs=2, minibatches=1)
        return x_of(learner.update(learner.init(rl.TrainState(x_at(0)), BATCH), BATCH, KEY)[0])

    # x = 2 - 2 (1 - rate * weight)^2.
    close(jax.jit(jax.grad(after_two_steps, (0, 1)))(0.1, 2.0), [6.4, 0.32])


def test_a_nan_is_not_mistaken_for_a_skipped_turn():
    learner = rl.Epochs(rl.Minimize(Pull(), optax.sgd(0.1)), epochs=2, minibatches=1)
    assert learn(learner, counter(2, reward=np.nan), params=x_at(0))[1][0]["pull/loss"] == np.inf


class Frozen(rl.Objective):
    def per_sample(self, apply, batch, key):
        return batch.reward * apply.frozen(X), {}


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (rl.Minimize(Frozen(), optax.sgd(1.0)), "trains no network"),
        (rl.Minimize(lambda step: step, optax.sgd(1.0)), "return an Objective"),
        (rl.Chain(*[rl.Minimize(Pull(), optax.sgd(1.0))] * 2), "another name="),
    ],
)
def test_refusals(learner, message):
    with pytest.raises(rl.UsageError, match=message):
        learn(learner, BATCH, params=x_at(0))
