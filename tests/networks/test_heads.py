import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from numpy.testing import assert_allclose, assert_array_equal

from jaxrl import Network, UsageError, networks
from jaxrl.envs.spaces import describe
from jaxrl.networks import MLP

KEY, BODY = jax.random.key(0), MLP((8, 6))
VECTOR, OBS = Box(-1, 1, (2,)), np.array([[0.5, -1], [1, 0.2]], np.float32)


def run(fn, *inputs, read=lambda output: output):
    network = Network("n", fn)

    def both():
        params = network.init(KEY, *inputs)
        return params["n"], read(network(params, *inputs))

    return jax.device_get(jax.jit(both)())


def test_features_join_numbers_bytes_and_categories():
    space = Dict(a=Box(0, 255, (1, 2), np.uint8), b=MultiDiscrete([2, 3]), c=Box(-9, 9, ()), d=Discrete(2))
    obs = {"a": np.array([[[51, 255]]], np.uint8), "b": np.array([[1, 0]]), "c": np.array([7.0]), "d": np.array([1])}
    features = jax.jit(lambda obs: networks.features(describe(space, VECTOR, None), obs))(obs)
    assert_allclose(features, [[0.2, 1, 0, 1, 1, 0, 0, 7, 0, 1]], rtol=1e-6)


def test_a_fresh_policy_is_uniform_over_each_choice_and_centered_on_each_range():
    spaces = describe(VECTOR, Dict(a=MultiDiscrete([2, 3, 4]), b=VECTOR), None)
    _, (entropy, mode) = run(
        networks.stochastic_policy(spaces, BODY, std=0.5), OBS, read=lambda d: (d.entropy(), d.mode())
    )
    assert_allclose(entropy, np.log(24) + np.log(2 * np.pi * np.e * 0.25), atol=1e-3)
    assert_allclose(mode["continuous"], 0, atol=0.05)


def test_the_ddpg_critic_takes_the_action_second_and_starts_near_zero():
    spaces = describe(VECTOR, Box(-1, 1, (3,)), None)
    params, _ = run(networks.action_values(spaces, BODY, late_action=True), OBS, np.zeros((2, 3), np.float32))
    assert [layer["w"].shape for layer in params.values()] == [(2, 8), (8 + 3, 6), (6, 1)]
    assert 1e-3 < np.abs(params["output"]["w"]).max() <= 3e-3
    with pytest.raises(UsageError, match="no second"):
        networks.action_values(spaces, MLP((8,)), late_action=True)


def test_dueling_values_average_to_the_state_value():
    params, q = run(networks.action_values(describe(VECTOR, Discrete(3), None), MLP(()), dueling=True), OBS)
    advantage = OBS @ params["output"]["w"]
    assert_allclose(q, OBS @ params["value"]["w"] + advantage - advantage.mean(1, keepdims=True), atol=1e-6)


def test_illegal_actions_are_worthless_unless_none_is_legal():
    spaces = describe(Dict(x=VECTOR, action_mask=MultiBinary(3)), Discrete(3), None)
    _, q = run(networks.legal_values(spaces, BODY), {"x": OBS, "action_mask": np.array([[1, 0, 1], [0, 0, 0]])})
    assert_array_equal(q < -1e6, [[0, 1, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    "head", ["squashed_policy", "deterministic_policy", "sampler", "quadratic_critic", "action_values"]
)
def test_heads_for_box_actions_refuse_others(head):
    with pytest.raises(UsageError, match="needs Box actions"):
        getattr(networks, head)(describe(VECTOR, MultiDiscrete([2, 2]), None), BODY)


def test_a_squashed_mean_stays_within_the_bounds():
    policy = networks.stochastic_policy(describe(VECTOR, VECTOR, None), MLP(()), squash_mean=True)
    params, mean = run(policy, 300 * OBS, read=lambda distribution: distribution.mean())
    assert_allclose(mean, np.tanh(300 * OBS @ params["mean"]["w"]), rtol=1e-5)


def test_a_head_can_be_called_inside_a_function_of_ones_own():
    values = networks.legal_values(describe(VECTOR, Discrete(3), None), BODY)
    assert_allclose(run(lambda obs: values(obs).max(-1), OBS)[1], run(values, OBS)[1].max(-1), rtol=1e-6)
