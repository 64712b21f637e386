import distrax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl as rl
from tests.objectives.tables import all_finite, batch_of, close, run, table


def test_illegal_actions_add_nothing():
    policy = table("policy", lambda logits, obs: rl.masked_categorical(logits, np.array([[1, 1, 0]])))
    kl = rl.KL(policy, policy.renamed("reference"))
    loss, _, grads = run(kl, batch_of(1), policy=[[0, np.log(3), 9]], reference=[[0, 0, -9]])
    close(loss, 0.25 * np.log(0.5) + 0.75 * np.log(1.5))
    assert all_finite(grads)


def test_without_a_closed_form_it_is_estimated():
    def twins(mean, obs):
        components = distrax.Normal(mean + jnp.zeros((len(obs), 2)), 1.0)
        return distrax.MixtureSameFamily(distrax.Categorical(jnp.zeros((len(obs), 2))), components)

    policy = table("policy", twins)
    loss, _, grads = run(rl.KL(policy, policy.renamed("reference")), batch_of(4096), policy=1.0, reference=0.0)
    close([loss, grads["policy"], grads["reference"]], [0.5, 1, 0], atol=0.05)


def test_a_policy_is_not_its_own_reference():
    with pytest.raises(rl.UsageError, match="params of its own"):
        rl.KL(table("policy"), table("policy"))
