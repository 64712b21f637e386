"""`diagnose`, on losses whose gradients are known."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl as rl

KEY, NO = jax.random.key(0), jnp.zeros(3, bool)
OBS = jnp.array([[1.0, 0.0], [1.0, 0.0], [1.0, 3.0]])
BATCH = rl.Transition(OBS, jnp.zeros(3), jnp.array([1.0, -1.0, 4.0]), OBS, NO, NO)
A, B = (rl.Network(name, lambda obs: hk.Linear(1, False, w_init=jnp.ones)(obs)[:, 0]) for name in "ab")
PARAMS = A.init(KEY, OBS) | B.init(KEY, OBS)


class Output(rl.Objective):
    network: rl.Network
    change: object = lambda y, batch: y

    def per_sample(self, apply, batch, key):
        return self.change(apply(self.network, batch.obs), batch), {"root": jnp.sqrt(batch.reward + 1)}


def test_terms_have_their_values_weighted_gradients_and_cosines():
    loss = Output(A) - 2 * Output(A, lambda y, batch: y * batch.reward) + Output(B, name="other")
    found = rl.diagnose(loss, PARAMS, BATCH, KEY)
    first, second = np.array([1, 1]), -2 * np.array([4 / 3, 4])
    assert {name: (x.value, x.weight) for name, x in found.terms.items()} == {
        "output": (2, 1),
        "output_2": (pytest.approx(16 / 3), -2),
        "other": (2, 1),
    }
    assert found.value == pytest.approx(loss(PARAMS, BATCH, KEY)[0])
    assert found.terms["output_2"].gradient_norms == pytest.approx({"a": np.linalg.norm(second)})
    assert found.gradient_norms == pytest.approx({"a": np.linalg.norm(first + second), "b": 2**0.5})
    assert found.cosines == pytest.approx({("output", "output_2"): -2 / 5**0.5})
    assert found.terms["other"].per_sample["loss"].tolist() == [1, 1, 4]
    assert not found.non_finite


def test_terms_are_found_under_a_torso_and_keep_their_noise():
    torso = rl.Network("torso", lambda obs: hk.dropout(hk.next_rng_key(), 0.3, hk.Linear(2)(obs)))
    loss = 3 * rl.Encode(torso, rl.Relabel(lambda x: x, Output(A, name="x") + 0.5 * Output(B, name="y")))
    params = PARAMS | torso.init(KEY, OBS)
    found = rl.diagnose(loss, params, BATCH, KEY)
    value, grads = jax.jit(jax.value_and_grad(lambda x: loss(x, BATCH, KEY)[0]))(params)
    assert [x.weight for x in found.terms.values()] == [3, 1.5]
    assert found.value == pytest.approx(value)
    norms = {name: np.sqrt(sum(np.sum(x**2) for x in jax.tree.leaves(own))) for name, own in grads.items()}
    assert found.gradient_norms == pytest.approx(norms, 1e-5)
    assert found.cosines == pytest.approx({("x", "y"): 1})  # In the torso, which is all that they share.


def test_a_nan_gradient_is_blamed_on_its_term_alone():
    loss = Output(A, name="good") + Output(A, lambda y, batch: jnp.sqrt(y - 1), name="steep")
    assert rl.diagnose(loss, PARAMS, BATCH, KEY).non_finite == ("the gradient of steep for the network 'a'",)


def test_bad_inputs_come_first_with_their_real_rows():
    batch = BATCH.replace(reward=jnp.array([jnp.nan, 0, jnp.nan])).with_extras(mask=jnp.array([False, True, True]))
    params = PARAMS | {"b": jax.tree.map(lambda x: x * jnp.inf, PARAMS["b"])}
    assert rl.diagnose(Output(A, lambda y, batch: y + batch.reward), params, batch, KEY).non_finite == (
        "the params of 'b'",
        "batch.reward in 1 of 2 samples ([2])",
        "the value of output in 1 of 2 samples ([2])",
        "the report output/root in 1 of 2 samples ([2])",
    )


def test_a_function_is_refused():
    with pytest.raises(rl.UsageError, match="takes an Objective"):
        rl.diagnose(lambda *_: 0, PARAMS, BATCH, KEY)
