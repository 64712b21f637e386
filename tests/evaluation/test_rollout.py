"""`rollout`, and functions in place of a policy."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode

import jaxrl as rl
from tests.envs.test_signals import CompiledHazard, Hazard, vector
from tests.training.support import QUIET, assert_close, assert_identical


class Dial(gymnasium.Env):
    """It shows 5, 6 and then 5 again, and pays the sum of its action. No part is in the agent's units."""

    observation_space = Discrete(2, start=5)
    action_space = Dict(gear=Discrete(2, start=-1), push=Box(0, 10, (1,)))

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 5, {}

    def step(self, action):
        self.t += 1
        return 5 + self.t % 2, action["gear"] + action["push"][0], False, self.t == 2, {"cost": self.t}


def dial(obs):
    return {5: {"gear": -1, "push": 0.625}, 6: {"gear": 0, "push": 20}}[obs]


class Spin(rl.Actor):
    def act(self, apply, step, obs, carry, key, *, greedy):
        return jnp.tanh(obs[:, 2:]), carry, {}


def test_it_is_in_the_environments_units_and_data_reads_it_so():
    env = rl.make(Dial, signals="cost")
    steps = rl.rollout(dial, env, episodes=2)
    assert isinstance(steps, rl.Transition) and steps.shape == (4,)
    assert (steps.obs.tolist(), steps.next_obs.tolist()) == ([5, 6] * 2, [6, 5] * 2)
    assert (steps.action["gear"].tolist(), steps.action["push"][:, 0].tolist()) == ([-1, 0] * 2, [0.625, 10] * 2)
    assert (steps.reward.tolist(), steps.extras["cost"].tolist()) == ([-0.375, 10] * 2, [1, 2] * 2)

    data = rl.read_data(steps, env)  # Its last next_obs equals the next first one, and is still no reset's.
    assert (data.obs.tolist(), data.truncated.tolist()) == ([0, 1] * 2, [False, True] * 2)
    assert (data.action["discrete"][:, 0].tolist(), data.action["continuous"][0, 0]) == ([0, 1] * 2, -0.875)
    assert_identical(rl.read_data([steps[:2], steps[2:].replace(reward=steps.reward[2:])], env), data)
    assert not rl.read_data(steps, Dial).extras
    assert set(rl.read_data(steps.with_extras(mine=steps.reward), Dial).extras) == {"mine"}
    with pytest.raises(rl.UsageError, match="Row 1 of the rollout"):
        rl.read_data(steps.replace(action=steps.action | {"push": 2 * steps.action["push"]}), env)


@pytest.mark.parametrize("name", ["jaxrl/Pendulum-v1", "Pendulum-v1"])
def test_a_policy_and_a_function_play_the_episodes_of_evaluate(name):
    env = rl.make(name, max_episode_steps=6)
    agent = rl.Agent(spaces=env.spaces, networks=[], actor=Spin(), learner=rl.Learner())
    policy, options = rl.Policy(agent, {}, {}, jnp.zeros(())), {"episodes": 3, "seed": 4}
    steps, returns = rl.rollout(policy, env, **options), rl.evaluate(policy, env, **options).returns
    assert len(set(returns)) == 3
    assert_close(steps.reward.reshape(3, 6).sum(1), returns)
    assert_close(steps.action, 2 * np.tanh(steps.obs[:, 2:]))
    np.testing.assert_array_equal(steps.obs[1:6], steps.next_obs[:5])
    assert_close(rl.rollout(lambda obs: policy(obs), env, **options), steps)  # It calls JAX itself.
    assert_close(rl.evaluate(lambda obs: 2 * np.tanh(obs[2]), env, **options).returns, returns)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environment_leaves_no_reset_in_it(mode):
    steps = rl.rollout(lambda obs: 0.0, rl.make(vector(mode, (1, 3)), signals="cost"), episodes=4)
    assert sorted(steps.extras["cost"]) == [1, 1, 1, 1, 2, 2, 3, 3] and steps.terminated.sum() == 4
    assert steps.extras["cost"].tolist() == steps.next_obs[:, 0].tolist() == (steps.obs[:, 0] + 1).tolist()


@pytest.mark.parametrize("env", [Hazard, CompiledHazard])
def test_the_cap_truncates(env, caplog):
    steps = rl.rollout(lambda obs: 0.0, env, episodes=2, max_steps=2)
    assert steps.truncated.tolist() == [False, True] * 2 and "2 of 2 episodes had not ended" in caplog.text


@pytest.mark.parametrize("play", [rl.rollout, rl.evaluate])
@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda obs: [0, 0], {}, r"function's action has shape \(2,\), but its space has numbers of shape \(1,\)"),
        (lambda obs: None, {}, "is a NoneType"),
        (lambda obs: np.nan, {}, "NaN or infinite"),
        (lambda obs: 0, {"sample": True}, "sample applies only to a Policy"),
        ("policy", {}, "or a function from an observation to an action; got str"),
    ],
)
def test_what_is_refused(play, function, options, message):
    with pytest.raises(rl.UsageError, match=message):
        play(function, Hazard, **options)


def test_a_functions_own_error_arrives_as_it_is():
    with pytest.raises(ZeroDivisionError):
        rl.evaluate(lambda obs: 1 // int(obs[0]), CompiledHazard, episodes=1)


@pytest.mark.slow
def test_agents_learn_from_it_with_its_signals():
    env = rl.make(Dial, signals="cost")
    run = rl.train(
        rl.agents.bc(env, hidden=(8,), learning_rate=0.03), env, data=rl.rollout(dial, env), steps=300, **QUIET
    )
    assert run.policy(5)["gear"] == -1 and run.policy(5)["push"] == pytest.approx(0.625, abs=0.3)

    env = rl.make(CompiledHazard(), signals="cost")
    agent = rl.agents.sac(env, hidden=(4,), batch_size=2, capacity=32, warmup=16, n_step=1, num_envs=1)
    run = rl.train(agent, env, data=rl.rollout(lambda obs: 0.0, env, episodes=1), steps=2, **QUIET)
    (costs,) = [x for path, x in jax.tree.leaves_with_path(run.state.slots["replay"]) if "cost" in str(path)]
    assert costs.ravel()[:6].tolist() == [1, 2, 3, 1, 2, 0]
