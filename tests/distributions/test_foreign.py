"""The distributions of distrax and TensorFlow Probability, as policies."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from tensorflow_probability.substrates import jax as tfp

import jaxrl as rl
from jaxrl.core.apply import Apply
from tests.objectives.tables import KEY, all_finite, batch_of, close, floats, run, table

tfd, tfb = tfp.distributions, tfp.bijectors
ACTION = table("critic", lambda own, obs, action: action[:, 0])
CENTERS = floats([-0.5, 0.5])


def rows(own, obs):
    return own + 0 * obs


def mixture(logits, scale=1e-3, library=distrax):
    normal = library.Normal(CENTERS[None, :, None] + 0 * logits[..., None], scale)
    return library.MixtureSameFamily(library.Categorical(logits), library.Independent(normal, 1))


def per_dimension(logits):
    normal = distrax.Normal(CENTERS[None, None] + 0 * logits[:, None], 1e-3)
    return distrax.Independent(distrax.MixtureSameFamily(distrax.Categorical(logits[:, None]), normal), 1)


@pytest.mark.parametrize(
    ("build", "size", "tolerance"),
    [
        (mixture, 0.25, 1e-3),
        (lambda logits: mixture(logits, library=tfd), 0.25, 1e-3),
        (lambda logits: distrax.Transformed(mixture(logits), distrax.Block(distrax.Tanh(), 1)), np.tanh(0.5) / 2, 1e-3),
        (per_dimension, 0.25, 0.02),
    ],
    ids=["distrax", "tfp", "squashed", "per dimension"],
)
def test_a_mixtures_weights_get_the_policy_gradient(build, size, tolerance):
    policy = table("policy", lambda own, obs: build(rows(own, obs)))
    grads = run(rl.SoftPG(policy, ACTION, alpha=0), batch_of(512), policy=[0, 0], critic={})[2]
    close(grads["policy"], [size, -size], atol=tolerance)


@pytest.mark.parametrize("build", [mixture, per_dimension])
def test_a_mixtures_weights_get_the_entropys_gradient(build):
    policy = table("policy", lambda own, obs: build(rows(own, obs)))
    grads = run(rl.Entropy(policy), batch_of(512), policy=[0, np.log(3)])[2]
    close(grads["policy"], np.array([1, -1]) * 3 / 16 * np.log(3), atol=0.05)


def independent(head):
    return distrax.Independent(head, 1)


TANH, HALF = distrax.Block(distrax.Tanh(), 1), np.tanh(0.5)
# Each is built from x = [[0.5, 0.5]], with its greedy action.
CONTINUOUS = {
    "tanh outside": (lambda x: distrax.Transformed(distrax.MultivariateNormalDiag(x, x), TANH), HALF),
    "tanh inside": (lambda x: independent(distrax.Transformed(distrax.Normal(x, x), distrax.Tanh())), HALF),
    "sigmoid": (lambda x: independent(distrax.Transformed(distrax.Logistic(x, x), distrax.Sigmoid())), 0.622459),
    "clipped": (lambda x: independent(distrax.ClippedNormal(3 * x, x, -1.0, 1.0)), 1),
    "beta": (lambda x: independent(distrax.Beta(x, x)), 0.5),
    "uniform": (lambda x: independent(distrax.Uniform(0 * x, x)), 0.25),
    "laplace": (lambda x: independent(distrax.Laplace(x, x)), 0.5),
    "mixture": (
        lambda x: distrax.MixtureSameFamily(
            distrax.Categorical(x * floats([[0, 1]])), rl.SquashedNormal(jnp.stack([-x, x], 1), 0.1)
        ),
        HALF,
    ),
    "tfp normal": (lambda x: tfd.MultivariateNormalDiag(x, x), 0.5),
    "tfp tanh": (lambda x: tfd.TransformedDistribution(tfd.Independent(tfd.Normal(x, x), 1), tfb.Tanh()), HALF),
    "tfp sigmoid": (lambda x: tfd.TransformedDistribution(tfd.MultivariateNormalDiag(x, x), tfb.Sigmoid()), 0.622459),
    "tfp truncated": (lambda x: tfd.Independent(tfd.TruncatedNormal(3 * x, x, -1.0, 1.0), 1), 1),
    "tfp beta": (lambda x: tfd.Independent(tfd.Beta(x, x), 1), 0.5),
    "tfp full": (lambda x: tfd.MultivariateNormalTriL(x, jax.vmap(jnp.diag)(x)), 0.5),
}
X = np.full((1, 2), 0.5, np.float32)


def act(policy, params, *, greedy, record=()):
    actor = rl.actors.Sample(policy, record=record)
    return actor.act(Apply(params, None, KEY), 0, X, (), KEY, greedy=greedy)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_it_has_a_greedy_action_and_serves_both_kinds_of_policy_gradient(name):
    build, expected = CONTINUOUS[name]
    policy, params = table("policy", lambda own, obs: build(own)), {"policy": X, "critic": {}}
    close(jax.jit(lambda params: act(policy, params, greedy=True)[0])(params), np.full((1, 2), expected))
    loss = rl.SoftPG(policy, ACTION) + rl.PPOClip(policy) + rl.BoundPenalty(policy)
    batch = batch_of(1, action=X, advantage=[1.0], log_prob=[0.0])
    assert jax.eval_shape(jax.grad(loss, has_aux=True), params, batch, KEY)[0]["policy"].shape == X.shape


@pytest.mark.parametrize("name", ["tanh outside", "tanh inside", "tfp tanh"])
def test_a_squashed_gaussian_scores_an_action_on_the_bounds(name):
    policy = table("policy", lambda own, obs: CONTINUOUS[name][0](own))
    loss, _, grads = run(rl.BehaviorCloning(policy), batch_of(1, action=[[1.0, -1.0]]), policy=X)
    close(loss, -rl.SquashedNormal(X, X).log_prob(floats([[1, -1]]))[0])
    assert all_finite(grads)


@pytest.mark.parametrize("name", ["tanh outside", "tfp normal", "tfp beta", "tfp full"])
def test_a_stored_distribution_has_no_kl_from_itself(name):
    policy = table("policy", lambda own, obs: CONTINUOUS[name][0](own))

    def step(own):
        action, _, extras = act(policy, {"policy": own}, greedy=True, record=("distribution",))
        return action, extras

    action, extras = jax.jit(lambda x: jax.lax.map(step, x))(np.stack([X, X]))
    loss, aux, _ = run(
        rl.KLPenalty(table("policy", lambda own, obs: CONTINUOUS[name][0](rows(own, obs)))),
        batch_of(2, 1, action=action, advantage=np.ones((2, 1)), **extras),
        policy=X,
    )
    close([loss, aux.metrics["kl_penalty/kl"]], [-1, 0])


def test_a_distribution_that_remembers_its_batch_shape_is_not_stored():
    policy = table("policy", lambda own, obs: CONTINUOUS["laplace"][0](own))
    with pytest.raises(rl.UsageError, match="cannot be stored"):
        jax.eval_shape(lambda x: act(policy, {"policy": x}, greedy=True, record=("distribution",)), X)


def test_a_tfp_categorical_is_summed_exactly():
    policy, critic = table("policy", lambda own, obs: tfd.Categorical(own)), table("critic")
    loss, _, grads = run(rl.SoftPG(policy, critic, alpha=0), batch_of(1), policy=[[0, 0]], critic=[[-0.5, 0.5]])
    close([loss, *grads["policy"][0]], [0, 0.25, -0.25])


def test_tfp_heads_make_a_composite_action():
    def build(x):
        return tfd.JointDistributionNamed(
            {"move": tfd.MultivariateNormalDiag(x, x), "fire": tfd.Independent(tfd.Bernoulli(x), 1)}
        )

    action = act(table("policy", lambda own, obs: build(own)), {"policy": X}, greedy=True)[0]
    jax.tree.map(close, action, {"move": X, "fire": np.ones((1, 2))})


def test_a_kl_with_no_closed_form_is_refused():
    policy = table("policy", lambda own, obs: mixture(own))
    batch = batch_of(1, advantage=[1.0], log_prob=[0.0])
    with pytest.raises(rl.UsageError, match="MixtureSameFamily, whose KL has no closed form"):
        jax.eval_shape(rl.TrustRegion(policy, rl.Surrogate(policy)).update, rl.TrainState({"policy": X}), batch, KEY)
