"""Residual blocks."""

import jax
import numpy as np
import pytest

import jaxrl as rl


def test_it_is_an_embedding_and_then_blocks_that_add_to_it():
    rng, body = np.random.default_rng(0), rl.Network("body", lambda x: rl.networks.Residual((5, 7, 6))(x))
    x = rng.standard_normal((4, 3)).astype(np.float32)
    shapes = jax.eval_shape(body.init, jax.random.key(0), x)
    params = jax.tree.map(lambda x: rng.standard_normal(x.shape).astype(np.float32), shapes)
    p = params["body"]

    def linear(x, name):
        return x @ p[name]["w"] + p[name]["b"]

    def norm(x, name):
        z = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return z * p[name]["scale"] + p[name]["offset"]

    h = linear(x, "linear")
    h += linear(np.maximum(linear(norm(h, "layer_norm"), "linear_1"), 0), "linear_2")
    h += linear(np.maximum(linear(norm(h, "layer_norm_1"), "linear_3"), 0), "linear_4")
    assert [p[name]["w"].shape for name in ("linear_1", "linear_3")] == [(5, 7), (5, 6)]
    np.testing.assert_allclose(jax.jit(body)(params, x), norm(h, "layer_norm_2"), atol=1e-4)


@pytest.mark.parametrize("keywords", [{"hidden": ()}, {"dropout": 0.1}, {"batch_norm": True}], ids=str)
def test_what_it_cannot_do_is_refused(keywords):
    with pytest.raises(rl.UsageError, match="Residual needs"):
        rl.networks.Residual(**{"hidden": (4,)} | keywords)


def test_categorical_sac_has_blocks_in_both_networks_on_an_accelerator():
    agent = rl.agents.categorical_sac("jaxrl/Pendulum-v1", **rl.agents.preset("categorical_sac", "accelerator"))
    params = agent.shapes[0].params
    assert [params[name]["linear_4"]["w"].shape for name in ("critic", "policy")] == [(2, 1024, 256), (512, 128)]
