"""The user's networks, optimizer and losses replace a recipe's own."""

import distrax
import equinox as eqx
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import jaxrl as rl
from tests.agents.probes import Probe

KEY, PROBE = jax.random.key(0), Probe("discrete")


def flax_policy():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)  # flax 0.12.12 cannot import it under jax 0.12.2.

    rngs = nnx.Rngs(0)
    return nnx.Sequential(nnx.Linear(3, 16, rngs=rngs), nnx.tanh, nnx.Linear(16, 3, rngs=rngs), distrax.Categorical)


class Shrink(rl.Objective):
    """Its gradient is the network's params."""

    network: rl.Network

    def evaluate(self, apply, batch, key):
        return optax.tree.norm(apply.weights(self.network), squared=True) / 2, rl.Aux()


def test_flax_and_equinox_models_train_and_load(tmp_path):
    policy, critic = flax_policy(), eqx.nn.Linear(3, "scalar", key=KEY)
    agent = rl.agents.a2c(
        PROBE, policy=policy, critic=critic, gamma=0.9, learning_rate=0.01, entropy=0.05, num_envs=32, horizon=8
    )
    run = rl.train(
        agent, PROBE, steps=60_000, out=tmp_path, log_every=600, eval_every=0, progress=False, tensorboard=False
    )
    assert isinstance(run.state.params["critic"], eqx.nn.Linear)
    assert run.metrics[-1]["value_loss/loss"] < run.metrics[0]["value_loss/loss"] / 10
    with pytest.raises(rl.UsageError, match="your own critic and policy"):
        rl.load(tmp_path)
    obs = np.array([1e-3, 1e6, 1]) * (1e4 + np.eye(3)[:2])
    assert list(rl.load(tmp_path, agent).policy(obs)) == [1, -1]


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_the_step_is_that_of_the_given_networks_losses_and_optimizer(name):
    def layer(obs, width):
        return hk.Linear(width, name="mine", b_init=jnp.ones)(obs)

    critic = rl.Network("judge", lambda obs: layer(obs, 1)[:, 0] if name == "ppo" else layer(obs, 3))
    once = {
        "ppo": {"horizon": 1, "epochs": 1, "minibatches": 1},
        "sac": {"warmup": 0, "capacity": 4, "batch_size": 2, "n_step": 1, "updates": 1},
    }
    agent = rl.agents.RECIPES[name](
        PROBE,
        policy=lambda obs: distrax.Categorical(layer(obs, 3)),
        critic=critic,
        policy_loss=lambda n: Shrink(n.policy, name="mine"),
        critic_loss=lambda n: 4 * Shrink(n.critic),
        optimizer=optax.sgd(0.125),
        **once[name],
    )
    before = jax.device_get(agent.init(KEY))
    after, _ = agent.update(before, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), agent.shapes[1]), KEY)
    for network, factor in {
        "policy": 0.875,
        "judge": 0.75 if name == "ppo" else 0.5,
    }.items():  # PPO halves its critic's.
        for leaf in "wb":
            assert_allclose(after.params[network]["mine"][leaf], factor * before.params[network]["mine"][leaf], 1e-6)


def test_a_part_that_the_agent_lacks_is_refused():
    with pytest.raises(rl.UsageError, match="has no policy"):
        rl.agents.dqn(PROBE, policy_loss=lambda n: Shrink(n.critic))


def test_a_policy_with_a_distribution_per_dimension_is_refused():
    agent = rl.agents.ppo(Probe("box"), policy=lambda obs: distrax.Normal(hk.Linear(2)(obs), 1.0))
    with pytest.raises(rl.UsageError, match=r"'policy'.*diagonal_normal"):
        agent.init(KEY)
