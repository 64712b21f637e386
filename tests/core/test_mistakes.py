"""A wrong shape in a user's loss is reported at its line."""

import traceback

import haiku as hk
import jax
import jax.numpy as jnp
import optax
import pytest

import jaxrl as rl
from tests.training.support import QUIET, Clock, Zero

COLUMN = rl.Network("column", lambda obs: hk.Linear(1)(obs))


class Mine(rl.Objective):
    formula: object

    def per_sample(self, apply, batch, key):
        return self.formula(apply(COLUMN, batch.obs), batch.reward), {}


def agent(formula):
    spaces, learner = Clock().spaces, rl.Minimize(Mine(formula), optax.sgd(0.1))
    networks = [(COLUMN, spaces.zero_obs(2))]
    return rl.Agent(spaces=spaces, networks=networks, actor=Zero(spaces), learner=learner, num_envs=2, horizon=3)


WRONG = [
    (lambda q, r: (q - r) ** 2, r"\[6, 1\] and \[6\] broadcast to \[6, 6\]"),
    (lambda q, r: jnp.mean((r - q) ** 2, -1), "pairs each sample with every other"),
    (lambda q, r: jnp.where(r > 0, q, 0).sum(1), "pairs each sample"),
    (lambda q, r: (jnp.stack([q, q]) * r).sum((0, 1)), r"\[2, 6, 1\] and \[6\]"),
    (lambda q, r: jax.lax.map(lambda x: (x * q + r).mean(1), jnp.ones(2))[0], "pairs each sample"),
    (lambda q, r: q[:, 0] + r[1:], "TypeError: add got incompatible shapes"),
]


@pytest.mark.parametrize(("formula", "message"), WRONG)
def test_the_error_is_short_and_names_the_line(formula, message):
    with pytest.raises(rl.UsageError, match=message) as caught:
        rl.train(agent(formula), Clock(), steps=6, **QUIET)
    assert str(caught.value).startswith(f"{__file__}, line {formula.__code__.co_firstlineno}: ")
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert len([x for x in frames if x.filename != __file__]) == 1
    assert "".join(traceback.format_exception(caught.value)).count("Traceback") == 1


def test_a_loss_of_the_wrong_shape_names_its_method_in_a_sweep_too():
    line = Mine.per_sample.__code__.co_firstlineno
    with pytest.raises(rl.UsageError, match=rf"line {line}: Mine.per_sample returned a loss of shape \(6, 1\)"):
        rl.sweep(lambda: agent(lambda q, r: q), Clock(), steps=6, seeds=1, **QUIET)


@pytest.mark.parametrize(
    "formula",
    [
        lambda q, r: (q - r[None]).mean(1),
        lambda q, r: (q * jnp.arange(6.0)).sum(1),  # As many frequencies as the batch happens to have samples.
        lambda q, r: (jnp.stack([q[:, 0], q[:, 0]]) - r).sum(0),
    ],
)
def test_broadcasts_that_are_meant_pass(formula):
    assert set(agent(formula).shapes[0].slots["mine"]["trains"]) == {"column"}
