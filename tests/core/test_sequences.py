"""A network with two batch axes is given `[B, T]` whole."""

import distrax
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl as rl
from jaxrl.distributions.foreign import tfd
from tests.objectives.tables import KEY, batch_of, close, floats, run

TOKENS, MASK = np.array([[1, 2, 0], [3, 0, 1]]), np.array([[0, 1, 1], [0, 1, 0]], bool)
ACTION, ADVANTAGE = np.array([[0, 1, 0], [1, 1, 0]]), floats([[1, 1, 1], [-2, -2, -2]])
EXTRAS = {"mask": MASK, "advantage": ADVANTAGE, "value_target": ADVANTAGE, "log_prob": floats(np.full((2, 3), -0.7))}
BATCH = batch_of(2, 3, obs=TOKENS, next_obs=TOKENS, action=ACTION, **EXTRAS)
SEEN = np.cumsum(TOKENS, 1)


def causal(head, name="model", members=None):
    """Its output at a token depends on the sum of those up to it."""

    def apply(weight, state, key, tokens):
        return head(weight * jnp.cumsum(tokens, 1)), state

    return rl.Network(name, hk.TransformedWithState(None, apply), members, batch_axes=2)


MODEL = causal(lambda x: distrax.Categorical(jnp.stack([0 * x, x], -1)))


def log_probs(weight):
    return -np.logaddexp(0, weight * SEEN * np.array([1, -1])[:, None, None])


def test_objectives_give_a_causal_model_whole_sequences_with_their_masked_prompts():
    both, reference = log_probs(0.3), log_probs(-0.1)
    taken = np.where(ACTION, both[1], both[0])
    ratio = np.exp(taken + 0.7)
    expected = {
        "ppo_clip": -np.minimum(ratio * ADVANTAGE, np.clip(ratio, 0.8, 1.28) * ADVANTAGE),
        "kl": np.sum(np.exp(both) * (both - reference), 0),
        "entropy": -np.sum(np.exp(both) * both, 0),
        "behavior_cloning": -taken,
        "policy_gradient": -taken * ADVANTAGE,
        "value_loss": sum((weight * SEEN - ADVANTAGE) ** 2 for weight in (1, 2)),
    }
    loss = rl.PPOClip(MODEL, epsilon=(0.2, 0.28)) + rl.KL(MODEL, MODEL.renamed("reference")) + rl.Entropy(MODEL)
    loss += rl.BehaviorCloning(MODEL) + rl.PolicyGradient(MODEL) + rl.ValueLoss(causal(lambda x: x, "value", 2))
    total, aux, grads = run(loss, BATCH, model=0.3, reference=-0.1, value=[1, 2])
    for name, x in expected.items():
        close(aux.per_sample[f"{name}/loss"], x)
    close(total, sum(expected.values())[MASK].mean())
    assert grads["model"] != 0 == grads["reference"]


class Reads(rl.Objective):
    model: rl.Network
    copies: int = 1

    def per_sample(self, apply, batch, key):
        output = apply(self.model, jnp.tile(batch.obs, self.copies))
        return output.mean().ravel() if hasattr(output, "log_prob") else output, {}


@pytest.mark.parametrize(
    "head",
    [
        lambda x: rl.diagonal_normal(x[..., None], 1.0),
        lambda x: distrax.Independent(distrax.Normal(x[..., None], jnp.ones(1)), 1),
        lambda x: tfd.Normal(x, 1.0),
    ],
)
def test_a_loss_of_ones_own_gets_flat_distributions(head):
    close(run(Reads(causal(head)), BATCH, model=1.0)[1].per_sample["reads/loss"], SEEN)


def test_a_torso_may_read_the_sequences_for_heads_that_do_not():
    loss = rl.Encode(causal(lambda x: x), Reads(rl.Network("head", lambda x: 2 * x)))
    close(run(loss, BATCH, model=1.0, head={})[1].per_sample["reads/loss"], 2 * SEEN)


def test_epochs_deal_whole_rows():
    step = rl.Minimize(Reads(causal(lambda x: x), average=False), optax.sgd(1.0))
    learner = rl.Epochs(step, epochs=1, minibatches=2, sequences=True)
    after, _ = jax.jit(learner.update)(learner.init(rl.TrainState({"model": jnp.zeros(())}), BATCH), BATCH, KEY)
    close(after.params["model"], -SEEN[MASK].sum())


def test_a_trust_region_measures_the_sequences():
    learner = rl.TrustRegion(MODEL, rl.Surrogate(MODEL), max_kl=0.01)
    after, aux = jax.jit(learner.update)(rl.TrainState({"model": jnp.zeros(())}), BATCH, KEY)
    old, new = log_probs(0.0), log_probs(float(after.params["model"]))
    assert aux.metrics["trust_region/accepted"]
    close(aux.metrics["trust_region/kl"], np.sum(np.exp(old) * (old - new), 0)[MASK].mean())


def test_what_would_scramble_sequences_is_refused():
    state, step = rl.TrainState({"model": 1.0}), rl.Minimize(lambda step: rl.Entropy(MODEL), optax.sgd(1.0))
    with pytest.raises(rl.UsageError, match=r"reads whole sequences.*\(3,\).*sequences=True"):
        rl.Epochs(step, minibatches=2).init(state, BATCH)
    with pytest.raises(rl.UsageError, match="Advantages works on trajectories"):
        rl.Advantages(None, step).init(state, BATCH)
    with pytest.raises(rl.UsageError, match="KLPenalty works on trajectories"):
        rl.KLPenalty(MODEL)
    with pytest.raises(rl.UsageError, match="an agent works on trajectories"):
        rl.train(rl.agents.a2c("jaxrl/CartPole-v1", policy=MODEL), "jaxrl/CartPole-v1", steps=1)
    with pytest.raises(rl.UsageError, match="samples once, in order"):
        run(Reads(MODEL, copies=2), BATCH, model=1.0)
    with pytest.raises(rl.UsageError, match=r"returned an output of shape \(3, 2\)"):
        run(Reads(causal(jnp.transpose)), BATCH, model=1.0)
    with pytest.raises(rl.UsageError, match="batch axes cannot be joined"):
        run(Reads(causal(lambda x: distrax.MultivariateNormalDiag(x[..., None]))), BATCH, model=1.0)
