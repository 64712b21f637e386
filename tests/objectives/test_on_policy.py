import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import rlax

import jaxrl as rl
from jaxrl.core.network import Scalar
from jaxrl.distributions.normal import SquashedNormal, diagonal_normal
from tests.objectives.tables import CATEGORICAL, STATED, all_finite, batch_of, close, floats, run, table

VALUE, ACTOR = table("value"), table("policy")
UNIT_NORMAL = table("policy", lambda mean, obs: diagonal_normal(mean, 1.0))
SQUASHED = table("policy", lambda own, obs: SquashedNormal(own[0], jnp.exp(own[1])))
LOG_2, LOG_3 = np.log(2), np.log(3)


def test_reinforce():
    batch = batch_of(2, advantage=[1.0, -1.0])
    close(run(rl.PolicyGradient(STATED), batch, policy=[-LOG_2, -2 * LOG_2])[0], -0.34657359)


def test_discrete_a2c_does_not_differentiate_the_advantage():
    a2c = rl.PolicyGradient(CATEGORICAL) - 0.01 * rl.Entropy(CATEGORICAL) + rl.ValueLoss(VALUE)

    def loss(params, batch, key, state):
        return a2c(params, batch.with_extras(advantage=batch.extras["value_target"] - params["value"]), key)

    batch = batch_of(2, action=[1, 0], value_target=[2.0, 0.0])
    total, aux, grads = run(loss, batch, policy=[[0, LOG_3], [0, 0]], value=[1, 0.5])
    close(total, 0.58927683)
    close(grads["value"], [-1, 0.5])
    close(aux.metrics["value_loss/loss"], 0.625)


def test_gaussian_a2c_moves_the_mean_towards_a_good_action():
    policy = table("policy", lambda mean, obs: diagonal_normal(mean, 2.0))
    loss, _, grads = run(rl.PolicyGradient(policy), batch_of(1, action=[[1.0]], advantage=[1.0]), policy=[[0]])
    close(loss, 1.73708571)
    close(grads["policy"], [[-0.25]])


def test_ppo_clip_in_all_four_quadrants():
    policy = table("policy", lambda ratio, obs: STATED({"policy": jnp.log(ratio)}, obs))
    batch, ratio = batch_of(4, log_prob=[0.0] * 4, advantage=[1.0, -1, 1, -1]), [1.5, 1.5, 0.5, 0.5]
    loss, aux, grads = run(rl.PPOClip(policy), batch, policy=ratio)
    close(loss, 0.15)
    close(grads["policy"], [0, 0.25, -0.25, 0])
    close(aux.metrics["ppo_clip/clip_fraction"], 1)
    close(aux.metrics["ppo_clip/kl"], -np.mean(np.log(ratio)))


def test_ppo_ratio_is_that_of_the_joint_action():
    policy = table("policy", lambda probs, obs: distrax.Independent(distrax.Categorical(probs=probs), 1))
    batch = batch_of(1, action=[[0, 0]], log_prob=[np.log(0.25 * 0.5)], advantage=[1.0])
    loss, aux, _ = run(rl.PPOClip(policy), batch, policy=[[[0.5, 0.5], [0.25, 0.75]]])
    close(loss, -1)
    close(aux.per_sample["ppo_clip/ratio"], [1])
    close(aux.metrics["ppo_clip/clip_fraction"], 0)
    close(aux.metrics["ppo_clip/entropy"], LOG_2 + 0.56233514)


def test_ppo_clip_agrees_with_rlax():
    new, old, advantage = floats(np.random.default_rng(0).normal(0, 0.3, (3, 64)))
    loss, _, grads = run(rl.PPOClip(STATED, epsilon=0.1), batch_of(64, log_prob=old, advantage=advantage), policy=new)
    oracle = jax.value_and_grad(lambda x: rlax.clipped_surrogate_pg_loss(jnp.exp(x - old), advantage, 0.1))
    jax.tree.map(close, (loss, grads["policy"]), jax.jit(oracle)(new))


def test_ppo_survives_a_ratio_that_overflows():
    loss, _, grads = run(rl.PPOClip(STATED), batch_of(1, log_prob=[-200.0], advantage=[1.0]), policy=[0])
    close(loss, -1.2)
    close(grads["policy"], [0])


def test_surrogate_is_unclipped():
    loss, _, grads = run(rl.Surrogate(STATED), batch_of(2, log_prob=[0.0, 0], advantage=[1.0, -2]), policy=[LOG_3, 0])
    close(loss, -0.5)
    close(grads["policy"], [-1.5, 1])


@pytest.mark.parametrize(("epsilon", "expected"), [(0.2, 2.12), (None, 1.0)])
def test_value_loss(epsilon, expected):
    batch = batch_of(2, value=[0.0, 0], value_target=[2.0, 0])
    close(run(rl.ValueLoss(VALUE, epsilon=epsilon), batch, value=[1, 1])[0], expected)


def kl_batch(kl, ratio, advantage, mask):
    """Against an old N(0, 1), a new N(m, 1) has KL m^2 / 2 and, at the action a, the ratio exp(a m - m^2 / 2)."""
    mean = np.sqrt(2 * floats(kl))
    action = (np.log(floats(ratio)) + floats(kl)) / mean
    old = diagonal_normal(np.zeros((*mean.shape, 1), np.float32), 1.0)
    batch = batch_of(*mean.shape, action=action[..., None], advantage=floats(advantage), distribution=old, mask=mask)
    return batch, mean.reshape(-1, 1)


def test_kl_penalty_of_one_padded_episode():
    batch, mean = kl_batch([0.02, 0.04, 9, 9], [1.1, 0.9, 5, 5], [1, 2, 7, 7], [True, True, False, False])
    beta = Scalar("beta", 1.0)
    loss, aux, grads = run(rl.KLPenalty(UNIT_NORMAL, beta=beta), batch[:, None], policy=mean, **beta.init())
    close(loss, -1.32)
    expected = {"kl": 0.03, "surrogate": -1.45, "penalty": 0.03, "cutoff": 0.1, "over_cutoff": 1, "non_finite": 0}
    for name, value in expected.items():
        close(aux.metrics[f"kl_penalty/{name}"], value)
    assert not any(jax.tree.leaves(grads["beta"]))


def test_kl_penalty_per_episode_averages_over_episodes_that_have_steps():
    mask = [[True, True, False], [True, False, False]]
    batch, mean = kl_batch([[0.02, 0.01, 9], [0.04, 9, 9]], [[1.1, 1, 5], [0.9, 5, 5]], [[1, 3, 7], [2, 7, 7]], mask)
    loss, aux, _ = run(rl.KLPenalty(UNIT_NORMAL, per_episode=True), batch, policy=mean)
    close(loss, (-1.32 + (-3 + 0.01)) / 2)
    close(aux.metrics["kl_penalty/kl"], 0.02)


def test_kl_penalty_counts_every_step_equally():
    mask = [[True, True], [False, True], [False, True]]
    batch, mean = kl_batch(np.full((3, 2), 0.01), np.ones((3, 2)), [[1, 2], [7, 2], [7, 2]], mask)
    close(run(rl.KLPenalty(UNIT_NORMAL), batch, policy=mean)[0], -1.75 + 0.01)


@pytest.mark.parametrize("flag", ["terminated", "truncated"])
def test_kl_penalty_finds_the_episodes_of_a_trajectory(flag):
    batch, mean = kl_batch([0.02, 0.04, 9, 0.01], [1.1, 0.9, 5, 1], [1, 2, 7, 3], [True, True, False, True])
    loss, aux, _ = run(rl.KLPenalty(UNIT_NORMAL), batch.replace(**{flag: np.arange(4) == 1}), policy=mean)
    close(loss, (2 * -1.32 + (-3 + 0.01)) / 3)
    close([aux.metrics["kl_penalty/kl"], aux.metrics["kl_penalty/over_cutoff"]], [0.07 / 3, 1])


def test_bound_penalty_is_on_the_continuous_means():
    mean, discrete = [[1.5, -3], [0, 0.5]], distrax.Categorical(np.eye(2, 5, 3))
    mixed = table("policy", lambda mean, obs: distrax.Joint({"a": diagonal_normal(mean, 1.0), "b": discrete}))
    for policy, expected in [(ACTOR, 1.0625), (mixed, 1.0625), (CATEGORICAL, 0)]:
        close(run(rl.BoundPenalty(policy), batch_of(2, action=np.zeros((2, 2))), policy=mean)[0], expected)
    close(run(rl.BoundPenalty(SQUASHED), batch_of(2), policy=[mean, mean])[0], 0)


@pytest.mark.parametrize("policy", [ACTOR, UNIT_NORMAL])
def test_mean_regression(policy):
    batch = batch_of(1, action=[[1.0, 1]], advantage=[2.0])
    close(run(rl.MeanRegression(policy, noise=0.5), batch, policy=[[1.5, 0]])[0], 1.5)


def test_awr_caps_the_weight():
    loss, aux, _ = run(rl.AWR(STATED), batch_of(4, advantage=[-1.0, 0, 5, 1e4]), policy=[-1] * 4)
    close(aux.per_sample["awr/weight"], [0.36787944, 1, 20, 20])
    close(loss, 41.36787944 / 4)


@pytest.mark.parametrize(("per_component", "expected"), [(False, 3 * LOG_2), (True, LOG_2)])
def test_entropy_sums_or_averages_components(per_component, expected):
    policy = table("policy", lambda logits, obs: distrax.Independent(distrax.Categorical(logits), 1))
    close(run(rl.Entropy(policy, per_component=per_component), batch_of(1), policy=np.zeros((1, 3, 2)))[0], expected)


def test_behavior_cloning():
    batch = batch_of(1, action=[[1.0, -1]])
    close(run(rl.BehaviorCloning(ACTOR), batch, policy=[[0, 1]])[0], 5)
    close(run(rl.BehaviorCloning(UNIT_NORMAL), batch, policy=[[0, 1]])[0], 2.5 + np.log(2 * np.pi))


def test_extreme_squashed_policies_and_actions_on_the_bounds_stay_finite():
    loss = rl.BehaviorCloning(SQUASHED) + rl.PPOClip(SQUASHED) - rl.Entropy(SQUASHED)
    loss += rl.SoftPG(SQUASHED, table("critic", lambda own, obs, action: action[:, 0]))
    batch = batch_of(4, action=[[1.0], [-1], [1], [-1]], log_prob=[0.0] * 4, advantage=[1.0, -1, -1, 1])
    policy = [[[20], [20], [0], [0]], [[0], [0], [10], [10]]]
    assert all_finite(run(loss, batch, policy=policy, critic=[]))


@pytest.mark.parametrize(("members", "biases", "expected"), [(None, False, 12), (None, True, 25.5), (2, False, 24)])
def test_weight_decay(members, biases, expected):
    lead = (members,) if members else ()
    own = {"w": np.full((*lead, 2, 3), 2.0), "b": np.full((*lead, 3), 3.0)}
    loss, _, grads = run(rl.WeightDecay(table("net", members=members), biases=biases), batch_of(1), net=own)
    close(loss, expected)
    close(grads["net"]["b"], own["b"] * biases)


@pytest.mark.parametrize(("limit", "expected", "slope"), [(10, -9, -6), (4, -4, 0)])
def test_clamp_has_no_gradient_once_active(limit, expected, slope):
    loss, aux, grads = run(rl.Clamp(-rl.ValueLoss(VALUE), limit=limit), batch_of(1, value_target=[0.0]), value=[3])
    close(loss, expected)
    close(grads["value"], [slope])
    close(aux.metrics["value_loss/loss"], 9)
    close(aux.metrics["clamp/active"], slope == 0)


def test_a_pair_for_epsilon_clips_each_side_by_its_own():
    batch = batch_of(2, log_prob=[0.0, 0], advantage=[-1.0, 1])
    aux = run(rl.PPOClip(STATED, epsilon=[0.2, 1]), batch, policy=np.log(floats([0.5, 3])))[1]
    close(aux.per_sample["ppo_clip/loss"], [0.8, -2])
