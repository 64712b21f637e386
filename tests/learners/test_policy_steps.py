"""The two learners that bound how far a policy moves."""

import distrax
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl as rl
from tests.learners.support import KEY, Pull, close, counter, learn, same, x_at


def weights(obs):
    return jnp.broadcast_to(hk.get_parameter("w", (2,), init=jnp.zeros), (len(obs), 2))


GAUSSIAN = rl.Network("policy", lambda obs: rl.diagonal_normal(weights(obs), 1.0))
COIN = rl.Network("policy", lambda obs: distrax.Categorical(weights(obs)))
BETA = rl.Scalar("beta", 1.0)


def at(*w):
    return {"policy": {"~": {"w": np.array(w, np.float32)}}}


@pytest.mark.parametrize(
    ("kl", "beta", "expected"),
    [([0.02, 0.04], 1, 1.5), ([0.012] * 2, 1, 1), ([0.008] * 2, 1, 1), ([0.006] * 2, 3, 2), ([1, 1], 9e3, 1e4)],
)
def test_beta_follows_the_kl_of_the_real_steps(kl, beta, expected):
    means = np.sqrt(np.array([*kl, 9, 9], np.float32))[:, None, None] * np.ones(2, np.float32)
    batch = counter(4, advantage=1, mask=[1, 1, 0, 0]).replace(action=np.zeros((4, 1, 2), np.float32))
    batch = batch.with_extras(distribution=rl.diagonal_normal(means, 1.0))
    params = at(0, 0) | rl.Scalar("beta", beta).init()
    train_state, aux = adapt(rl.TrainState(params), batch, KEY)
    close([BETA(train_state.params), aux.metrics["adapt_kl/kl"]], [expected, np.mean(kl)])


adapt = jax.jit(rl.AdaptKL(BETA, rl.KLPenalty(GAUSSIAN, beta=BETA, name="renamed")).update)


def test_beta_needs_a_penalty_that_reports_a_kl():
    with pytest.raises(rl.UsageError, match="reports 'kl'"):
        learn(rl.AdaptKL(BETA, Pull()), counter(1), params=x_at(0) | BETA.init())


trust = jax.jit(rl.TrustRegion(COIN, rl.Surrogate(COIN), damping=0.1).update)


def step(logits, action, advantage):
    log_prob = (np.array(logits) - np.logaddexp(*logits))[action]
    batch = counter(3, advantage=[*advantage, np.nan], log_prob=[*log_prob, np.nan], mask=[1, 1, 0])
    train_state, aux = trust(rl.TrainState(at(*logits)), batch.replace(action=np.array([*action, 0])[:, None]), KEY)
    return jax.device_get((train_state.params, aux.metrics))


def test_a_trust_region_step_is_the_scaled_natural_gradient():
    params, metrics = step([0, 0], [0, 1], [1, -1])
    # Along (1, -1) the damped Fisher matrix is 0.6, so the full step has length sqrt(2 * 0.01 / 0.6).
    w = np.sqrt(0.01 / 0.6)
    close(params["policy"]["~"]["w"], [w, -w])
    close([metrics[f"trust_region/{name}"] for name in ("accepted", "kl", "gain")], [1, np.log(np.cosh(w)), np.tanh(w)])


@pytest.mark.parametrize(("logits", "action", "advantage"), [([0, 0], [0, 1], [0, 0]), ([40, -40], [0, 0], [1, -0.5])])
def test_zero_advantages_and_a_deterministic_policy_leave_the_params(logits, action, advantage):
    params, metrics = step(logits, action, advantage)
    same(params, at(*logits))
    assert metrics["trust_region/accepted"] == 0
    assert np.isfinite(list(metrics.values())).all()


def test_a_nan_advantage_is_rejected_and_reported():
    params, metrics = step([0, 0], [0, 1], [np.nan, 1])
    same(params, at(0, 0))
    assert metrics["surrogate/loss"] == np.inf
