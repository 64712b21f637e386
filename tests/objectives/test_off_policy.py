import distrax
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax

import jaxrl as rl
from jaxrl.core.network import Network, Scalar
from jaxrl.distributions.categorical import masked_categorical
from jaxrl.distributions.normal import SquashedNormal, diagonal_normal
from jaxrl.distributions.quantiles import Quantiles
from jaxrl.ops import QuadraticQ
from tests.objectives.tables import (
    CATEGORICAL,
    CRITIC,
    KEY,
    STATED,
    TARGET,
    TWO_CRITICS,
    TWO_TARGETS,
    all_finite,
    batch_of,
    close,
    floats,
    run,
    table,
)

ALPHA = Scalar("alpha", 0.2)
MASKED = table("policy", lambda logits, obs: masked_categorical(logits, obs))
LINEAR = table("critic", lambda own, obs, action: own[0] * action[:, 0] + own[1], members=2)
DOUBLING = (lambda x: 2 * x, lambda x: x / 2)


@pytest.mark.parametrize(
    ("critic", "params"),
    [(TWO_CRITICS, {"critic": [[1, 4], [3, 2]]}), ([CRITIC, TARGET], {"critic": [1, 4], "target": [3, 2]})],
)
def test_soft_pg_clips_weights_and_takes_the_minimum(critic, params):
    loss, aux, _ = run(rl.SoftPG(STATED, critic), batch_of(2, weight=[0.01, 20]), policy=[-1, -2], **params)
    close(loss, -12.06)
    close(aux.per_sample["soft_pg/log_prob"], [-1, -2])


def test_soft_pg_takes_the_mean_then_undoes_the_transform_then_reduces():
    critic = table("critic", lambda own, obs, action: Quantiles(own), members=2)
    loss = rl.SoftPG(STATED, critic, alpha=0, reduce=rl.mean, value_transform=(jnp.sqrt, jnp.square))
    close(run(loss, batch_of(1), policy=[0], critic=[[[1, 3]], [[2, 6]]])[0], -(4 + 16) / 2)


def test_soft_pg_differentiates_through_the_action():
    policy = table("policy", lambda mean, obs: diagonal_normal(mean, 0.1))
    grads = run(rl.SoftPG(policy, LINEAR), batch_of(1), policy=[[0]], critic=[[3, 0], [-1, 9]])[2]
    close(grads["policy"], [[-3]])


def test_discrete_soft_pg_sums_over_legal_actions():
    batch, q = batch_of(1, obs=[[True, True, False]]), [[[1, 5, -1e30]], [[1, 5, np.nan]]]
    loss = rl.SoftPG(MASKED, TWO_CRITICS, reduce=rl.mean_minus_std)
    value, _, grads = run(loss, batch, policy=[[0, np.log(3), 1e30]], critic=q)
    close(value, -0.2 * 0.56233514 - 4)
    slope = 0.25 * 0.75 * (4 - 0.2 * np.log(3))
    close(grads["policy"], [[slope, -slope, 0]])


def test_mean_minus_std_has_a_finite_gradient_where_critics_agree():
    values, grads = jax.jit(jax.vmap(jax.value_and_grad(rl.mean_minus_std)))(floats([[2, 2], [1, 3]]))
    close(values, [2, 1])
    close(grads, [[0.5, 0.5], [1, 0]])


def test_soft_td_target_with_termination_truncation_and_steps():
    ends = {"terminated": [False, True, False, True, False], "truncated": [False, False, True, True, False]}
    batch = batch_of(5, reward=[1.0] * 5, steps=[1, 1, 1, 1, 2], window_entropy=[0.0] * 5, **ends)
    loss = rl.SoftTD(STATED, TWO_CRITICS, TWO_TARGETS, gamma=0.9)
    _, aux, grads = run(loss, batch, policy=[-1.5] * 5, critic=[[0] * 5, [2] * 5], target=[[2] * 5, [3] * 5])
    target = np.array([3.07, 1, 3.07, 1, 1 + 0.81 * 2.3])
    close(aux.per_sample["soft_td/target"], target)
    close(aux.per_sample["soft_td/td_error"], [2.07, 1, 2.07, 1, 1.863])
    close(grads["critic"], np.stack([0 - target, 2 - target]) / 5)


def test_soft_td_is_differentiable_in_gamma_alpha_and_rewards():
    params = {"policy": floats([-1.5]), "critic": floats([0]), "target": floats([2])}

    def loss(objective, reward):
        return objective(params, batch_of(1, reward=reward), KEY)[0]

    fields, reward = jax.jit(jax.grad(loss, (0, 1)))(rl.SoftTD(STATED, CRITIC, TARGET, gamma=0.9), floats([1]))
    close([fields.gamma, fields.alpha, reward[0]], 3.07 * np.array([2.3, 0.9 * 1.5, 1]))


def test_soft_td_trains_the_critic_in_transformed_units():
    loss = rl.SoftTD(STATED, CRITIC, TARGET, gamma=0.9, value_transform=DOUBLING)
    aux = run(loss, batch_of(1, reward=[1.0]), policy=[-1.5], critic=[0], target=[4])[1]
    close(aux.metrics["soft_td/target"], 2 * 3.07)


def test_discrete_soft_td():
    legal = np.array([[True, True, False]])
    batch = batch_of(1, action=[1], reward=[1.0], next_obs=legal)
    loss = rl.SoftTD(MASKED, CRITIC, TWO_TARGETS, gamma=0.5)
    _, aux, grads = run(loss, batch, policy=[[0, 0, 9]], critic=[[7, 2, 7]], target=[[[1, 6, -1e30]], [[2, 3, -1e30]]])
    target = 1 + 0.5 * (2 + 0.2 * np.log(2))
    close(aux.metrics["soft_td/target"], target)
    close(grads["critic"], [[0, 2 - target, 0]])


def test_redq_draws_distinct_target_members():
    loss = rl.SoftTD(STATED, CRITIC, table("target", members=3), alpha=0, gamma=1, subset=2, reduce=rl.mean)
    params = {"policy": floats([0]), "critic": floats([0]), "target": floats([[0], [2], [8]])}
    targets = jax.jit(jax.vmap(lambda key: loss(params, batch_of(1), key)[1].metrics["soft_td/target"]))
    assert set(np.asarray(targets(jax.random.split(KEY, 40)))) == {1, 4, 5}


def test_temperature_falls_when_entropy_exceeds_the_target():
    grads = run(rl.Temperature(STATED, ALPHA), batch_of(1), policy=[-1.5], **ALPHA.init())[2]
    close(jax.tree.leaves(grads["alpha"]), [0.5])


def test_default_target_entropy_counts_dimensions_and_legal_options():
    def mixed(logits, legal):
        return distrax.Joint({"a": diagonal_normal(logits, 1.0), "b": masked_categorical(logits, legal)})

    batch = batch_of(2, obs=[[True, True, True], [False, True, False]])
    aux = run(rl.Temperature(table("policy", mixed), ALPHA), batch, policy=np.zeros((2, 3)), **ALPHA.init())[1]
    target = aux.per_sample["temperature/entropy"] - aux.per_sample["temperature/loss"] / 0.2
    close(target, [-3 + 0.5 * np.log(3), -3])


def test_td3_clips_the_noise_and_then_the_action():
    # Noise this wide is always at its clip, so the action 0.8 becomes 1.0 (from 1.3) or 0.3.
    loss = rl.DeterministicTD(table("policy"), CRITIC, LINEAR.renamed("target"), gamma=0.9, smoothing=1e6)
    aux = run(loss, batch_of(16, reward=[1.0] * 16), policy=[[0.8]] * 16, critic=[0] * 16, target=[[2, 0], [1, 0.5]])[1]
    close(np.unique(aux.per_sample["deterministic_td/target"]), [1 + 0.9 * 0.6, 2.35])


def test_dpg_exposes_its_chain_rule():
    actor = table("policy", lambda weight, obs: weight * obs)
    td = rl.DeterministicTD(actor, LINEAR, LINEAR.renamed("target"), gamma=0)
    params = {"policy": floats(0.5), "critic": floats([[3, 0], [-1, 0]]), "target": floats([[0, 0], [0, 0]])}
    batch = batch_of(3, obs=[[1.0], [2], [np.nan]], reward=[1.0, 1, 1], mask=[True, True, False])
    dpg = rl.DPG(actor, LINEAR)
    gradients, norms = jax.jit(lambda: dpg.gradients(params, batch, KEY, critic_loss=td))()
    close(gradients["action"], [[3], [3], [0]])
    close(gradients["policy"], 4.5)
    close([norms["action"], norms["policy"], norms["critic"]], [18**0.5, 4.5, 8**0.5])
    loss, _, grads = run(dpg, batch, **params)
    close([loss, grads["policy"]], [-2.25, -4.5])


@pytest.mark.parametrize("double", [False, True])
def test_q_learning_agrees_with_rlax(double):
    rng = np.random.default_rng(0)
    (q, online, target), reward = floats(rng.normal(size=(3, 32, 4))), floats(rng.normal(size=32))
    action, terminated = rng.integers(4, size=32), rng.random(32) < 0.3
    batch = batch_of(32, obs=q, action=action, reward=reward, next_obs=online, terminated=terminated)
    loss = rl.QLearning(table("critic", lambda own, obs: obs), TARGET, gamma=0.9, double=double)
    aux = run(loss, batch, critic=[], target=target)[1]
    inputs = (q, action, reward, floats(0.9 * ~terminated), target, *[online] * double)
    error = jax.jit(jax.vmap(rlax.double_q_learning if double else rlax.q_learning))(*inputs)
    close(aux.per_sample["q_learning/td_error"], np.abs(error))
    close(aux.per_sample["q_learning/loss"], np.square(error))


def test_q_learning_takes_huber_per_member_and_skips_illegal_actions():
    critic = [[[-3, -1e30], [-0.5, -1e30]], [[3, -1e30], [-0.5, -1e30]]]
    batch, target = batch_of(2, action=[0, 0], terminated=[False, True]), [[0, -1e30], [-1e30, -1e30]]
    _, aux, grads = run(rl.QLearning(TWO_CRITICS, TARGET, huber=1), batch, critic=critic, target=target)
    close(aux.per_sample["q_learning/loss"], [2 * 2.5, 2 * 0.125])
    close(aux.per_sample["q_learning/td_error"], [3, 0.5])
    assert all_finite(grads)


def test_naf():
    critic = table("critic", lambda own, obs: QuadraticQ(own[:, 0], own[:, 1:3], own[:, 3:]))
    loss, batch = rl.NAF(critic, critic.renamed("target"), gamma=0.5), batch_of(1, action=[[1.0, 1]], reward=[1.0])
    value, aux, _ = run(loss, batch, critic=[[1, 0, 0, 0, -1, np.log(2)]], target=[[4, 9, 9, 0, 0, 0]])
    close([aux.metrics["naf/q"], aux.metrics["naf/target"], value], [-1, 3, 16])


def test_tqc_drops_the_highest_of_the_pooled_quantiles():
    critic = table("critic", lambda own, obs, action: Quantiles(own))
    target = table("target", lambda own, obs, action: Quantiles(own), members=2)
    loss = rl.QuantileTD(STATED, critic, target, alpha=0.5, gamma=0.5, drop=1)
    value, aux, _ = run(loss, batch_of(1), policy=[-2], critic=[[0, 2]], target=[[[5, -1]], [[7, 9]]])
    # The targets are 0 and 3. At level 1/4 the errors are 0 and 3; at level 3/4 they are -2 and 1.
    close(value, (0 + 0.25 * 2.5 + 0.25 * 1.5 + 0.75 * 0.5) / 4)
    close(aux.per_sample["quantile_td/td_error"], [0.5])


def test_crossq_normalizes_both_states_together():
    def normalized(obs, action, is_training):
        return hk.BatchNorm(False, True, decay_rate=0.9, eps=0)(obs, is_training)[:, 0]

    critic, batch = Network("critic", normalized), batch_of(2, obs=[[0.0], [0]], next_obs=[[4.0], [4]])
    params, state = jax.jit(critic.init_with_state)(KEY, batch.obs, batch.action)
    _, aux, grads = run(rl.CrossTD(STATED, critic, gamma=0.5), batch, state=state, policy=[-1, -1], **params)
    close([aux.metrics["cross_td/q"], aux.metrics["cross_td/target"]], [-1, 0.5 * (1 + 0.2)])
    close(grads["critic"]["batch_norm"]["offset"], [[-1.6]])
    close(aux.state["critic"]["batch_norm/~/mean_ema"]["average"], [[2]])


def test_td_targets_send_no_gradient_to_the_next_observation():
    policy = table("policy", lambda own, obs: SquashedNormal(obs, 1.0))
    critic = table("critic", lambda own, obs, action: (obs * action)[:, 0])
    options = table("critic", lambda own, obs: obs * floats([[1, 2]]))
    discrete = table("policy", lambda own, obs: CATEGORICAL({"policy": obs * floats([[1, 2]])}, obs))
    continuous = rl.SoftTD(policy, critic, critic) + rl.CrossTD(policy, critic) + rl.SoftValueTD(critic, critic)
    continuous += rl.DeterministicTD(table("policy", lambda own, obs: obs), critic, critic)

    def loss(next_obs):
        params, batch = {"policy": {}, "critic": {}}, batch_of(1, reward=[1.0], next_obs=next_obs)
        others = rl.SoftTD(discrete, options, options) + rl.QLearning(options, options)
        return continuous(params, batch, KEY)[0] + others(params, batch.replace(action=np.array([1])), KEY)[0]

    close(jax.jit(jax.grad(loss))(floats([[0.5]])), [[0]], atol=0)
