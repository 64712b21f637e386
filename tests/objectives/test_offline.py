import jax
import numpy as np
import pytest
from scipy import stats

import jaxrl as rl
from tests.objectives.tables import CRITIC, TWO_CRITICS, TWO_TARGETS, all_finite, batch_of, close, floats, run, table

VALUE, ACTOR = table("value"), table("policy")
SLOPES = table("critic", lambda own, obs, action: own * action[:, 0], members=2)


def test_the_expectile_loss_weighs_by_the_sign_of_the_smaller_critics_advantage():
    loss = rl.ExpectileLoss(VALUE, TWO_TARGETS, expectile=0.7)
    total, aux, grads = run(loss, batch_of(2), value=[1, 1], target=[[3, 0], [5, -2]])
    close(aux.per_sample["expectile_loss/advantage"], [2, -3])
    close(total, (0.7 * 4 + 0.3 * 9) / 2)
    close(grads["value"], [-0.7 * 2, 0.3 * 3])
    close(grads["target"], np.zeros((2, 2)))


@pytest.mark.parametrize("expectile", [0.5, 0.9])
def test_the_expectile_loss_is_least_at_scipys_expectile(expectile):
    q = floats(np.random.default_rng(0).exponential(size=50))
    value = np.full(50, stats.expectile(q, expectile), np.float32)
    grads = run(rl.ExpectileLoss(VALUE, CRITIC, expectile=expectile), batch_of(50), value=value, critic=q)[2]
    close(grads["value"].sum(), 0)


def test_the_expectile_loss_reads_the_discrete_action_that_was_taken():
    aux = run(rl.ExpectileLoss(VALUE, CRITIC), batch_of(2, action=[1, 0]), value=[0, 0], critic=[[9, 2], [4, 9]])[1]
    close(aux.per_sample["expectile_loss/advantage"], [2, 4])


def test_value_td_bootstraps_from_the_next_value_unless_terminated():
    value = table("value", lambda own, obs: own * obs[:, 0])
    ends = {"terminated": [False, True, False, False], "truncated": [False, False, True, False]}
    batch = batch_of(4, reward=[1.0] * 4, next_obs=[[2.0]] * 4, steps=[1, 1, 1, 2], **ends)
    total, aux, grads = run(rl.ValueTD(TWO_CRITICS, value, gamma=0.5), batch, value=[3], critic=[[0] * 4, [2] * 4])
    target = np.array([4, 1, 4, 2.5])
    close(aux.per_sample["value_td/target"], target)
    close(total, (16 + 1 + 16 + 6.25 + 4 + 1 + 4 + 0.25) / 4)
    close(grads["critic"], 2 * np.stack([0 - target, 2 - target]) / 4)
    close(grads["value"], [0])


def test_relative_dpg_divides_by_a_constant_mean_magnitude_of_real_samples():
    batch, params = batch_of(3, mask=[True, True, False]), {"policy": [[0.5], [-1], [9]], "critic": [[6], [-50]]}
    total, _, grads = run(rl.DPG(ACTOR, SLOPES, relative=True), batch, **params)
    close(total, -(3 - 6) / 2 / 4.5)
    close(grads["policy"], np.array([[-6], [-6], [0]]) / 2 / 4.5)


def test_relative_dpg_is_finite_where_every_value_is_zero():
    total, _, grads = run(rl.DPG(ACTOR, SLOPES, relative=True), batch_of(1), policy=[[0.5]], critic=[[0], [0]])
    assert total == 0 and all_finite(grads) and not any(x.any() for x in jax.tree.leaves(grads))
