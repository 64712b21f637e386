"""What holds through `Encode`, `Relabel`, `Clamp` and sums."""

import distrax
import jax
import numpy as np
import optax
import pytest

import jaxrl as rl
from tests.objectives.tables import KEY, batch_of, close, floats, run, table

VALUE = rl.ValueLoss(table("value", lambda own, obs: own + obs[:, 0]))
TORSO = table("torso", lambda own, obs: own * obs)


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (rl.Encode(TORSO, VALUE, average=False), 3),
        (rl.Relabel(lambda batch: batch, rl.Encode(TORSO, 2 * VALUE), average=False), 6),
        (rl.Clamp(VALUE, limit=9, average=False), 3),
        ((VALUE + VALUE).replace(average=False), 6),
        (2 * (VALUE + VALUE).replace(average=False) + VALUE, 13),
    ],
)
def test_average_false_holds_for_every_term_inside(loss, expected):
    close(run(loss, batch_of(3, value_target=[1.0] * 3), value=0.0, torso=1.0)[0], expected)


@pytest.mark.parametrize("train", [True, False])
def test_a_trust_region_bounds_the_kl_through_the_torso(train):
    policy = table("policy", lambda own, features: distrax.Categorical(own * features))
    obs, params = np.ones((2, 2), np.float32), {"policy": floats([1, 1]), "torso": floats([5, 5])}
    batch = batch_of(2, obs=obs, next_obs=obs, action=[0, 1], advantage=[1.0, -1], log_prob=floats(np.log([0.5, 0.5])))
    learner = rl.TrustRegion(policy, rl.Encode(TORSO, rl.Surrogate(policy), train=train))
    after, aux = jax.jit(learner.update)(rl.TrainState(params), batch, KEY)
    logits = np.asarray(after.params["policy"] * after.params["torso"], float)
    kl = np.logaddexp(*logits) - logits.mean() - np.log(2)
    assert 0.002 < kl <= 0.01
    close(aux.metrics["trust_region/kl"], kl)
    assert (after.params["torso"][0] > 5) == train


@pytest.mark.parametrize("order", [1, -1])
def test_a_nested_target_is_made_before_its_reader_in_either_order(order):
    critic = table("critic")
    target = critic.renamed("target")
    links = [rl.Every(rl.Polyak(critic, target), period=2), rl.Minimize(rl.QLearning(critic, target), optax.sgd(0.25))]
    learner, batch = rl.Chain(*links[::order]), batch_of(1, action=[0])
    after, _ = jax.jit(learner.update)(learner.init(rl.TrainState({"critic": floats([[0, 2]])}), batch), batch, KEY)
    close(after.params["critic"], [[0.99, 2]])
