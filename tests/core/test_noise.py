"""Which calls of a network share their noise and their result, and which do not."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.core.apply import Apply
from tests.objectives.tables import KEY, batch_of, close, run, table


def mask(obs):
    return hk.dropout(hk.next_rng_key(), 0.5, jnp.ones((len(obs), 64)))


MASK, OBS = rl.Network("mask", mask), np.ones((1, 1), np.float32)


def distinct(masks):
    return len(np.unique(np.reshape(masks, (-1, 64)), axis=0))


class Seen(rl.Objective):
    """Reports what `look(apply, obs)` returns."""

    look: object

    def per_sample(self, apply, batch, key):
        return batch.reward, {"seen": jnp.asarray(self.look(apply, batch.obs))}


def seen(loss, batch=None):
    metrics = run(loss, batch or batch_of(1), mask={})[1].metrics
    return [x for name, x in metrics.items() if "/seen" in name]


def test_each_call_of_a_term_draws_anew_and_terms_share_the_draws():
    def look(apply, obs):
        return [apply(MASK, obs), apply(MASK, obs), apply.frozen(MASK, obs), apply.frozen(MASK, obs)]

    first, second = seen(Seen(look, name="a") + Seen(look, name="b"))
    assert distinct(first) == 4
    close(first, second)


def test_a_network_without_noise_runs_once():
    apply, double = Apply({"double": {}}, None, KEY), rl.Network("double", lambda x: 2 * x, members=2)
    obs = jnp.ones(2)
    assert apply(double, obs) is apply(double, obs)


def test_another_batch_gets_other_noise():
    term = Seen(lambda apply, obs: apply(MASK, obs))
    assert distinct(seen(term + rl.Relabel(lambda batch: batch.replace(obs=batch.obs + 1), term))) == 2


def test_each_step_of_a_recurrent_torso_draws_anew():
    torso = rl.Network("mask", lambda obs, carry: (mask(obs), carry))
    loss = rl.Encode(torso, Seen(lambda apply, features: features))
    assert distinct(seen(loss, batch_of(5, 1, carry=np.zeros((5, 1))))) == 5


@pytest.mark.parametrize("over", [jax.lax.map, lambda step, xs: jax.vmap(step)(xs)], ids=["scan", "vmap"])
def test_each_step_of_a_loop_of_ones_own_draws_anew(over):
    assert distinct(seen(Seen(lambda apply, obs: over(lambda i: apply.at(i)(MASK, obs), jnp.arange(5))))) == 5
    with pytest.raises(rl.UsageError, match=r"apply\.at\(index\)"):
        seen(Seen(lambda apply, obs: over(lambda i: apply(MASK, obs + i), jnp.arange(5))))


def test_short_lived_functions_each_give_their_own_output():
    apply = Apply({"scale": {}}, None, KEY)
    assert [apply(table("scale", lambda own, x, k=k: k * x), OBS).item() for k in range(50)] == list(range(50))
