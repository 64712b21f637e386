"""A hand-built agent gets from the public wiring what a recipe's gets from its keywords."""

import json

import haiku as hk
import jax
import numpy as np
import optax
import pytest

import jaxrl as rl
from jaxrl import wiring
from tests.agents.test_public import program

POLE = rl.make("jaxrl/CartPole-v1")
QUIET = {"eval_every": 0, "progress": False}


def actor_critic(spaces, rate=1e-3):
    body = rl.networks.MLP((4,), "tanh", gain=2**0.5)
    policy = rl.Network("policy", rl.networks.stochastic_policy(spaces, body))
    critic = rl.Network("critic", rl.networks.state_value(spaces, body))
    loss = rl.PolicyGradient(policy) - 0.01 * rl.Entropy(policy) + 1.0 * rl.ValueLoss(critic)
    return rl.Agent(
        spaces=spaces,
        networks=[(policy, spaces.zero_obs(2)), (critic, spaces.zero_obs(2))],
        actor=rl.actors.Sample(policy),
        learner=rl.Advantages(critic, rl.Minimize(loss, optax.sgd(rate)), lam=1.0, standardize=False),
        num_envs=2,
        horizon=4,
    )


def q_learner(spaces):
    critic = rl.Network("critic", rl.networks.legal_values(spaces, rl.networks.MLP((4,))))
    learner = rl.Minimize(rl.QLearning(critic, critic), optax.sgd(1e-3))
    actor = rl.actors.Greedy(critic, choose=lambda q: q.argmax(-1))
    return rl.Agent(spaces=spaces, networks=[(critic, spaces.zero_obs(2))], actor=actor, learner=learner)


def test_a_torso_normalization_and_curiosity_give_the_recipes_program():
    torso = wiring.torso(POLE.spaces, lambda: hk.GRU(3), body=rl.networks.MLP((4,), "tanh", gain=2**0.5))
    agent = wiring.normalized(wiring.with_torso(actor_critic(torso.features), torso), reward_gamma=0.99)
    agent = wiring.curious(agent, width=4, optimizer=optax.sgd(1e-3))
    sizes = {"hidden": (4,), "num_envs": 2, "horizon": 4, "curiosity_size": 4}
    ours = rl.agents.a2c(POLE, recurrent=lambda: hk.GRU(3), curiosity=True, optimizer=optax.sgd(1e-3), **sizes)
    assert program(agent) == program(ours)


def test_replay_stays_raw_under_normalization_and_the_warm_up_is_uniform():
    agent = wiring.with_replay(wiring.with_warmup(q_learner(POLE.spaces), 200), capacity=200, batch_size=4, warmup=200)
    run = rl.train(wiring.normalized(agent), POLE, steps=200, **QUIET)
    stored = run.state.slots["replay"]["ring"].data
    assert np.abs(stored.obs[0]).max() <= 0.05
    assert np.all(stored.reward == 1)
    assert 0.35 < stored.action.mean() < 0.65
    np.testing.assert_allclose(run.state.state["observations"]["obs"].mean, stored.obs.mean(0), atol=1e-4)


class Passing(rl.Learner):
    """A wrapper of the user's, which knows nothing of replay. It reads what its learner reports."""

    inner: rl.Learner

    def init(self, train_state, batch):
        return self.inner.init(train_state, batch)

    def update(self, train_state, batch, key):
        train_state, aux = self.inner.update(train_state, batch, key)
        return train_state, aux | rl.Aux({"twice": 2 * aux.metrics["q_learning/loss"]})


def test_a_replay_inside_the_users_own_learner_takes_data_and_scales_rewards_as_it_reads():
    replay = rl.Replay((bare := q_learner(POLE.spaces)).learner, capacity=20, batch_size=4)
    agent = wiring.normalized(bare.replace(learner=Passing(replay)))
    data = {"obs": np.ones((4, 4)), "action": np.zeros(4, int), "reward": np.full(4, 7.0), "terminated": np.ones(4)}
    state = rl.train(agent, POLE, steps=4, data=data, **QUIET).state
    assert state.slots["replay"]["ring"].data.reward[:8].tolist() == [7] * 4 + [1] * 4
    read = agent.learner.learners[2].inner.sample(state, jax.random.key(0), 64).reward
    np.testing.assert_allclose(np.unique(read), np.array([1, 7]) / np.sqrt(16 + 72 / 7), rtol=1e-5)


def test_wiring_that_would_be_wrong_is_refused():
    bare = q_learner(POLE.spaces)
    for wire, message in [
        (lambda: wiring.normalized(wiring.normalized(bare)), "normalized already"),
        (lambda: wiring.normalized(bare.replace(networks=[])), "nowhere to standardize"),
        (lambda: wiring.with_replay(wiring.normalized(bare)), "Apply with_replay before normalized"),
        (lambda: wiring.with_torso(wiring.normalized(bare), wiring.torso(POLE.spaces)), "with_torso before normalized"),
        (lambda: wiring.with_replay(bare, n_step=3), "needs the gamma"),
        (lambda: wiring.with_torso(bare, wiring.torso(POLE.spaces, lambda: hk.GRU(3))), "torso.features"),
    ]:
        with pytest.raises(rl.UsageError, match=message):
            wire()


def test_a_hand_built_agent_that_differs_is_refused_on_resume(tmp_path, caplog):
    def train(steps, rate):
        return rl.train(actor_critic(POLE.spaces, rate), POLE, steps=steps, out=tmp_path, **QUIET)

    train(8, 1e-3)
    assert train(16, 1e-3).steps == 16
    with pytest.raises(rl.UsageError, match="other code: one of its losses, optimizers"):
        train(24, 1e-2)
    assert rl.load(tmp_path, actor_critic(POLE.spaces, 1e-2)).steps == 16

    saved = json.loads((tmp_path / "agent.json").read_text())
    saved["versions"]["optax"], saved["floats"]["learner.gamma"] = "0.0", 0.5
    (tmp_path / "agent.json").write_text(json.dumps(saved))
    assert train(16, 1e-2).steps == 16
    assert "or the libraries do" in caplog.text
    (tmp_path / "agent.json").unlink()
    assert train(16, 1e-1).steps == 16


def test_an_agent_that_was_loaded_without_its_own_loss_acts_but_does_not_train(tmp_path):
    agent = rl.agents.a2c(POLE, hidden=(4,), num_envs=2, horizon=4, policy_loss=lambda n: -rl.Entropy(n.policy))
    run, loaded = rl.train(agent, POLE, steps=8, out=tmp_path, **QUIET), rl.load(tmp_path)
    jax.tree.map(np.testing.assert_array_equal, loaded.policy.params, run.policy.params)
    with pytest.raises(rl.UsageError, match="loaded without your own policy_loss"):
        rl.train(loaded.agent, POLE, steps=8)
