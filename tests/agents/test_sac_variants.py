"""The networks of `crossq`, and the returns against which a study measures the variants' bias."""

import haiku as hk
import jax
import numpy as np
import pytest

import jaxrl as rl
from benchmarks.returns.bias import soft_returns

PENDULUM = "jaxrl/Pendulum-v1"


def layers(**keywords):
    """For each network, the widths of its hidden layers and of its BatchNorms."""
    params = rl.agents.crossq(PENDULUM, hidden=(8, 8), capacity=8, **keywords).shapes[0].params
    return {
        role: (
            [x["b"].shape[-1] for name, x in sorted(params[role].items()) if name.startswith("linear")],
            [x["scale"].shape[-1] for _, x in sorted(params[role].items()) if "scale" in x],
        )
        for role in ("policy", "critic")
    }


@pytest.mark.parametrize(
    "keywords, policy",
    [
        ({}, ([8, 8], [3, 8, 8])),
        ({"policy_hidden": (5,)}, ([5], [3, 5])),
        ({"policy_batch_norm": False}, ([8, 8], [])),
    ],
)
def test_crossq_normalizes_each_input_and_layer_and_its_policy_can_differ(keywords, policy):
    assert layers(**keywords) == {"policy": policy, "critic": ([8, 8], [4, 8, 8])}


@pytest.mark.parametrize("role", ["policy", "critic"])
def test_crossq_renormalizes_both_networks(role):
    """BatchNorm would undo a shift of the batch in training. Renormalization gives what evaluation does."""
    agent = rl.agents.crossq(PENDULUM, hidden=(), capacity=8, normalize=False, renorm_after=1)
    network, *inputs = next(x for x in agent.networks if x[0].name == role)
    inputs = [np.random.default_rng(0).normal(size=(16, x.shape[1])).astype(np.float32) for x in inputs]

    @jax.jit
    def outputs(key):
        params, state = network.init_with_state(key, *inputs)
        state = {role: network.forward(params, state, None, inputs, is_training=True)[1]}
        both = (network.forward(params, state, None, [x + 1 for x in inputs], is_training=x)[0] for x in (True, False))
        return [x.mode() if role == "policy" else x for x in both]

    np.testing.assert_allclose(*outputs(jax.random.key(0)), atol=1e-5)


def test_crossq_refuses_a_keyword_for_a_network_that_is_your_own():
    def critic(obs, action):
        return hk.Linear(1)(obs + action)[:, 0]

    with pytest.raises(rl.UsageError, match=r"hidden.*your own"):
        rl.agents.crossq(PENDULUM, critic=critic, policy_hidden=(4,), hidden=(4,))
    with pytest.raises(rl.UsageError, match=r"renorm_after.*your own"):
        rl.agents.crossq(PENDULUM, critic=critic, policy_batch_norm=False, renorm_after=5)
    assert rl.agents.crossq(PENDULUM, critic=critic, hidden=(4,), renorm_after=5).settings["renorm_after"] == 5


def test_a_soft_return_has_the_later_bonuses_and_counts_only_well_before_a_time_limit():
    reward, bonus = np.array([1.0, 2, 4]), np.array([100.0, 10, 20])
    np.testing.assert_allclose(soft_returns(reward, bonus, 0.5, terminated=True), [13, 14, 4])
    np.testing.assert_allclose(soft_returns(reward, bonus, 0.1, terminated=False), [2.44, 4.4])
