"""Weights that an optimizer keeps at length 1."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl as rl

KEY = jax.random.key(0)


def test_each_units_weights_end_at_length_one_and_other_params_take_their_plain_step():
    rng, optimizer = np.random.default_rng(0), optax.chain(optax.sgd(0.5), rl.unit_norm())
    shapes = {"linear": {"w": (3, 2), "b": (2,)}, "conv": {"w": (2, 2, 3, 4)}, "embed": {"embeddings": (3, 2)}}
    params, grads = (jax.tree.map(rng.standard_normal, shapes, is_leaf=lambda x: type(x) is tuple) for _ in range(2))
    got = optax.apply_updates(params, optimizer.update(grads, optimizer.init(params), params)[0])

    expected = jax.tree.map(lambda x, g: x - 0.5 * g, params, grads)
    for w in (expected["linear"]["w"], expected["conv"]["w"]):
        w /= np.linalg.norm(w.reshape(-1, w.shape[-1]), axis=0)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-6), got, expected)


def test_a_unit_of_zeros_stays_so_and_the_params_are_needed():
    zeros, optimizer = {"w": jnp.zeros((2, 2))}, rl.unit_norm()
    np.testing.assert_array_equal(optimizer.update(zeros, optimizer.init(zeros), zeros)[0]["w"], 0)
    with pytest.raises(rl.UsageError, match="needs the params"):
        optimizer.update(zeros, optimizer.init(zeros))


@pytest.mark.parametrize("own", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_categorical_sac_projects_each_member_of_its_own_networks_and_not_a_users(own):
    env = rl.make("jaxrl/Pendulum-v1")
    policy = (
        {"policy": rl.networks.squashed_policy(env.spaces, rl.networks.MLP(()))} if own else {"policy_hidden": (4,)}
    )
    sizes = {"hidden": (4,), "batch_size": 4, "capacity": 8, "warmup": 0, "policy_delay": 1}
    agent = rl.agents.categorical_sac(env, normalize=False, unit_norm=True, **sizes, **policy)
    params = agent.update(agent.init(KEY), jax.tree.map(jnp.ones_like, agent.shapes[1]), KEY)[0].params
    for layer in ("linear", "output"):
        np.testing.assert_allclose(np.linalg.norm(params["critic"][layer]["w"], axis=1), 1, rtol=1e-5)
    assert np.allclose(np.linalg.norm(params["policy"]["output"]["w"], axis=0), 1) != own
