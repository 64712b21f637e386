import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxrl import Network, UsageError
from jaxrl.networks import MLP, global_pool, initializer, merge_history, reverse_policy

KEY = jax.random.key(0)


def initial(value, shape, dtype=jnp.float32):
    network = Network("n", lambda: hk.get_parameter("w", shape, dtype, initializer(value)))
    return np.asarray(jax.jit(network.init)(KEY)["n"]["~"]["w"])


@pytest.mark.parametrize(
    ("name", "shape", "std"),
    [
        ("normal-relu", (3, 3, 64, 128), 0.0589255651),
        ("normal", (3, 3, 64, 128), 0.0533001791),
        ("normal", (4, 8), 0.1),
    ],
)
def test_the_capped_normal_initializers(name, shape, std):
    unit = Network("n", lambda: hk.get_parameter("w", shape, init=hk.initializers.RandomNormal()))
    assert_allclose(initial(name, shape), std * jax.jit(unit.init)(KEY)["n"]["~"]["w"], rtol=1e-5)


def test_numbers_and_arrays_initialize_too():
    assert_array_equal(initial(3, (2,), jnp.int32), [3, 3])
    assert_array_equal(initial(np.eye(2), (2, 2)), np.eye(2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((np.ones(2), (2, 2)), "has shape"), (("normal", (2,), jnp.int32), "float"), (("relu", (2,)), "'normal-relu'")],
)
def test_bad_initializers(arguments, message):
    with pytest.raises(UsageError, match=message):
        initial(*arguments)


def test_history_keeps_each_frame_together():
    assert_array_equal(merge_history(np.arange(6).reshape(1, 1, 1, 3, 2)), [[[[0, 2, 4, 1, 3, 5]]]])
    assert_array_equal(merge_history(np.eye(2)), np.eye(2))
    assert_array_equal(merge_history(np.zeros((2, 0), np.float32)), [[0], [0]])


@pytest.mark.parametrize(
    ("how", "expected"),
    [("max", [7, 8]), ("mean", [4, 5]), ("product", [105, 384]), ("sum", [16, 20]), ("concat", range(1, 9))],
)
def test_pooling_spares_the_batch_and_the_channels(how, expected):
    assert_array_equal(global_pool(np.arange(1.0, 9).reshape(1, 2, 2, 2), how), [list(expected)])


def test_the_smoke_test_policy_reverses_and_has_no_params():
    policy, obs = Network("policy", reverse_policy), np.array([[1, 2, 3]])
    params = policy.init(KEY, obs)
    assert params == {"policy": {}}
    assert_array_equal(policy(params, obs), [[3, 2, 1]])


def test_the_mlp_is_linear_layers_and_activations():
    network, x = Network("n", lambda x: MLP((3, 2), "tanh")(x)), np.array([[1.0, -2.0]], np.float32)
    params = jax.device_get(jax.jit(network.init)(KEY, x))
    first, second = (layer["w"] for layer in params["n"].values())
    assert_allclose(jax.jit(network)(params, x), np.tanh(np.tanh(x @ first) @ second), rtol=1e-5)
    with pytest.raises(UsageError, match="'tanh'"):
        MLP((3,), "tan")


def test_dropout_needs_only_a_key():
    network, x = Network("n", lambda x: MLP((4000,), "tanh", dropout=0.25)(x)), np.ones((1, 1), np.float32)
    params = jax.jit(network.init)(KEY, x)
    dropped = [np.mean(jax.jit(network)(params, x, key=key) == 0) for key in (None, KEY)]
    assert_allclose(dropped, [0, 0.25], atol=0.03)
