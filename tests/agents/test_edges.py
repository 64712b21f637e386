"""Parts and spaces that a recipe does not expect."""

import distrax
import gymnasium
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.envs.spaces import describe

KEY = jax.random.key(0)


@pytest.mark.parametrize("bound", [1.0, np.inf])
def test_awr_penalizes_the_mean_only_where_there_are_bounds(bound):
    agent = rl.agents.awr(describe(gymnasium.spaces.Discrete(2), gymnasium.spaces.Box(-bound, bound), None))
    _, metrics = jax.eval_shape(agent.update, *agent.shapes, KEY)
    assert ("bound_penalty/loss" in metrics) == (bound == 1)


def test_dqn_acts_on_the_minimum_of_an_ensemble():
    critic = rl.Network("critic", lambda obs: hk.get_parameter("q", (2,), init=jnp.zeros) + 0 * obs[:, :2], members=2)
    agent, params = (
        rl.agents.dqn("jaxrl/CartPole-v1", critic=critic),
        {"critic": {"~": {"q": jnp.array([[9.0, 2], [1, 3]])}}},
    )
    assert agent.act(params, {}, 0, jnp.zeros((3, 4)), (), KEY, greedy=True)[0].tolist() == [1, 1, 1]


def test_a_distribution_that_cannot_be_stored_is_refused():
    agent = rl.agents.ppo_kl("jaxrl/Pendulum-v1", policy=lambda obs: distrax.MultivariateNormalDiag(hk.Linear(1)(obs)))
    with pytest.raises(rl.UsageError, match="diagonal_normal"):
        agent.init(KEY)


def test_a_core_whose_output_is_not_its_state_cannot_be_dilated():
    with pytest.raises(rl.UsageError, match="DeepRNN outputs something else"):
        rl.agents.a2c("jaxrl/TMaze-v0", recurrent=lambda: rl.networks.Dilated(hk.DeepRNN([hk.LSTM(4), hk.LSTM(6)])))


@pytest.mark.parametrize("name, batch_norm", [("sac", False), ("crossq", True)])
def test_sacs_critic_has_one_kind_of_normalization(name, batch_norm):
    modules = " ".join(rl.agents.RECIPES[name]("jaxrl/Pendulum-v1", capacity=8).shapes[0].params["critic"])
    assert ("batch_norm" in modules, "layer_norm" in modules) == (batch_norm, not batch_norm)


def test_ppo_kl_refuses_minibatches_that_would_split_an_environments_steps():
    with pytest.raises(rl.UsageError, match="so it must divide 14"):
        rl.agents.ppo_kl("jaxrl/CartPole-v1", num_envs=14, minibatches=9)
