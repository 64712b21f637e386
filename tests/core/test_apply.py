import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.core.apply import Apply
from jaxrl.core.network import Network
from jaxrl.core.objective import Objective
from jaxrl.distributions.normal import diagonal_normal
from jaxrl.errors import UsageError
from tests.objectives.tables import KEY, batch_of, close, floats, run

OBS = floats([[99], [101]])


def dropped(obs):
    return hk.dropout(hk.next_rng_key(), 0.5, jnp.ones((len(obs), 64)))


def normalized(obs, is_training):
    return hk.BatchNorm(False, False, decay_rate=0.9, eps=0)(obs, is_training)[:, 0]


NOISY = Network("policy", lambda obs: diagonal_normal(dropped(obs), 1.0))
NORMALIZED = Network("value", normalized)


def test_adding_zero_times_a_term_changes_no_draw():
    critic = Network("critic", lambda obs, action: jnp.sum(dropped(obs) * action, axis=-1))
    main, other = rl.SoftPG(NOISY, critic), rl.SoftPG(NOISY, critic, name="other")
    batch = batch_of(2, obs=OBS)
    alone, joined = (run(loss, batch, policy={}, critic={})[1].per_sample for loss in (main, 0 * other + main))
    close(joined["soft_pg/loss"], alone["soft_pg/loss"])
    assert not np.allclose(joined["other/loss"], joined["soft_pg/loss"])


def test_dropout_is_the_same_eagerly_when_one_array_fills_two_fields():
    obs = jnp.asarray(OBS)
    loss = rl.ValueLoss(Network("value", lambda obs: dropped(obs) @ np.arange(64.0)))
    arguments = ({"value": {}}, batch_of(2, obs=obs, next_obs=obs, value_target=[0.0, 0]), KEY)
    close(loss(*arguments)[0], jax.jit(loss)(*arguments)[0])


def test_terms_share_a_forward_pass():
    def policy_fn(obs):
        return diagonal_normal(hk.nets.MLP([512, 512, 1])(obs, 0.1, hk.next_rng_key()), jnp.exp(hk.Linear(1)(obs)))

    policy, batch = Network("policy", policy_fn), batch_of(16, log_prob=[0.0] * 16, advantage=[1.0] * 16)
    params = jax.eval_shape(policy.init, KEY, batch.obs)

    def flops(loss):
        return jax.jit(jax.grad(loss, has_aux=True)).lower(params, batch, KEY).compile().cost_analysis()["flops"]

    clip = rl.PPOClip(policy)
    assert flops(clip - 0.01 * rl.Entropy(policy) + rl.BehaviorCloning(policy)) == pytest.approx(flops(clip), rel=0.01)


def test_every_member_and_critic_has_its_own_dropout_mask():
    pair = Network("pair", dropped, members=2)

    @jax.jit
    def masks(obs):
        apply = Apply({"pair": {}, "twin": {}}, None, KEY)
        return jnp.concatenate([apply(pair, obs), apply.frozen(pair, obs), apply(pair.renamed("twin"), obs)])

    assert len(np.unique(masks(OBS), axis=0)) == 6


@pytest.fixture(scope="module")
def variables():
    return jax.jit(NORMALIZED.init_with_state)(KEY, OBS)


def test_batch_norm_state_advances_once_and_serves_a_target(variables):
    params, state = variables
    loss = rl.ValueLoss(NORMALIZED) + rl.ValueLoss(NORMALIZED, name="again")
    new = run(loss, batch_of(2, obs=OBS, value_target=[0.0, 0]), state=state, **params)[1].state["value"]
    average = new["batch_norm/~/mean_ema"]
    close([average["counter"], average["average"][0, 0]], [1, 100])

    @jax.jit
    def frozen(state):
        apply = Apply({"target": params["value"]}, state, KEY)
        return apply.frozen(NORMALIZED.renamed("target"), OBS + 2), apply.state["target"]

    output, after = frozen({"target": new})
    close(output, [1, 3], atol=1e-4)
    jax.tree.map(np.testing.assert_array_equal, after, new)


def test_nothing_leaks_from_an_inner_vmap_or_grad(variables):
    @jax.jit
    def outputs(obs):
        apply = Apply(*variables, KEY)
        mapped = jax.vmap(lambda scale: scale * apply(NORMALIZED, obs))(floats([1, 2]))
        slope = jax.grad(lambda shift: apply(NORMALIZED, obs + shift)[0] * shift)(0.0)
        return mapped, slope, apply(NORMALIZED, obs), apply.state["value"]["batch_norm/~/mean_ema"]["counter"]

    with jax.checking_leaks():
        jax.tree.map(close, outputs(OBS), (floats([[-1, 1], [-2, 2]]), -1, floats([-1, 1]), 1))


def test_a_recurrent_torsos_statistics_advance_with_each_step():
    torso = Network("torso", lambda obs, carry, is_training: (normalized(obs, is_training)[:, None], carry))
    params, state = jax.tree.map(
        lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(torso.init_with_state, KEY, OBS, OBS)
    )
    zeros, value = np.zeros((3, 2), np.float32), Network("value", lambda features: features[:, 0])
    batch = batch_of(3, 2, obs=np.stack([OBS] * 3), carry=zeros, value_target=zeros)
    new = run(rl.Encode(torso, rl.ValueLoss(value)), batch, state=state, value={}, **params)[1].state["torso"]
    average = new["batch_norm/~/mean_ema"]
    close([average["counter"], average["average"][0, 0]], [3, 100], atol=1e-3)


def test_state_that_could_never_change_is_refused(variables):
    class Mapped(Objective):
        def per_sample(self, apply, batch, key):
            return jax.vmap(lambda x: apply(NORMALIZED, batch.obs + x))(jnp.ones(3)).sum(0), {}

    (params, state), batch = variables, batch_of(2, value_target=[0.0, 0])
    with pytest.raises(UsageError, match="that state would never change"):
        Mapped().trains(params, batch, state)
    assert (Mapped() + rl.ValueLoss(NORMALIZED)).trains(params, batch, state) == ("value",)
