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


def test_anchored_td_charges_for_the_distance_from_the_next_recorded_action_where_there_is_one():
    ends = {"terminated": [False, True, False], "truncated": [False, False, True]}
    batch = batch_of(3, reward=[1.0] * 3, next_action=[[-0.5], [np.nan], [np.nan]], **ends)
    loss = rl.AnchoredTD(ACTOR, TWO_CRITICS, TWO_TARGETS, gamma=0.5, penalty=2.0)
    _, aux, grads = run(loss, batch, policy=[[1.0]] * 3, critic=[[0] * 3] * 2, target=[[10] * 3, [20] * 3])
    close(aux.per_sample["anchored_td/target"], [1 + 0.5 * (10 - 2 * 1.5**2), 1, 6])
    close(grads["policy"], np.zeros((3, 1)))


def test_discrete_cql_pushes_down_a_softmax_over_the_legal_actions_and_the_taken_one_up():
    policy = table("policy", lambda own, obs: rl.masked_categorical(own, np.array([[True, True, False]])))
    batch, q = batch_of(1, action=[0]), np.log(floats([[1, 3, 99]]))
    total, _, grads = run(rl.CQL(CRITIC, policy), batch, critic=q, policy=[[0, 0, 0]])
    close(total, np.log(4))
    close(grads["critic"], [[0.25 - 1, 0.75, 0]])


@pytest.mark.parametrize("with_policy", [False, True])
def test_continuous_cql_estimates_the_integral_of_exp_q_at_the_first_state(with_policy):
    policy = table("policy", lambda own, obs: rl.SquashedNormal(own * obs, 1.2)) if with_policy else None
    critic = table("critic", lambda own, obs, action: own * (obs * action)[:, 0], members=2)
    batch = batch_of(1, obs=[[1.0]], next_obs=[[-0.5]], action=[[0.5]])
    total = run(rl.CQL(critic, policy, samples=20_000), batch, critic=[[1], [2]], policy=[0.3])[0]
    draws, slopes = 20_000 * (3 if with_policy else 1), np.array([1, 2])
    assert total == pytest.approx(np.sum(np.log(draws * 2 * np.sinh(slopes) / slopes) - 0.5 * slopes), abs=0.04)


def test_flow_matching_is_zero_for_the_field_that_leads_straight_to_the_action():
    field = table("flow", lambda own, obs, point, time: (obs - point) / (1 - time[:, None]) + own)
    batch = batch_of(50, obs=[[0.5, -1.0]] * 50, action=[[0.5, -1.0]] * 50)
    close(run(rl.FlowMatching(field), batch, flow=[0, 0])[0], 0)
    close(run(rl.FlowMatching(field), batch, flow=[1, 3])[0], 5, atol=1e-3)


def test_distillation_gives_the_sampler_and_the_clipped_euler_flow_the_same_noise():
    # Four steps of x += (t - x) / 4, at t = 0, 1/4, 1/2 and 3/4.
    field = table("flow", lambda own, obs, point, time: own * (time[:, None] - point))
    shift = sum(k / 16 * 0.75 ** (3 - k) for k in range(4))

    def exact(own, obs, noise):
        return jax.numpy.arctanh(jax.numpy.clip(0.75**4 * noise + shift, -0.999999, 0.999999)) + own

    loss = rl.FlowDistillation(table("policy", exact), field, steps=4)
    close(run(loss, batch_of(500), policy=[0], flow=[1])[0], 0)
    total, _, grads = run(loss, batch_of(500), policy=[0.1], flow=[1])
    assert total > 1e-3 and grads["policy"] > 0 and grads["flow"] == 0


def test_rebrac_is_given_each_rows_next_action():
    agent, count = rl.agents.rebrac("jaxrl/Pendulum-v1", batch_size=3), floats(np.arange(6).reshape(2, 3, 1))
    batch = agent.learner.rewrite(None, batch_of(2, 3, action=count))
    assert (agent.horizon, agent.num_envs) == (2, 3)
    close(batch.extras["next_action"], batch.action + 3)
