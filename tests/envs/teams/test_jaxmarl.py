import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.envs.rendering import drawing
from tests.envs.teams.support import QUIET, SMALL, first_rollout
from tests.training.support import assert_close, assert_identical

pytestmark = pytest.mark.suite
jaxmarl = pytest.importorskip("jaxmarl")
wrappers = pytest.importorskip("jaxmarl.wrappers.baselines")
spaces = pytest.importorskip("jaxmarl.environments.spaces")

SPREAD = "jaxmarl/MPE_simple_spread_v3"


class Relay(jaxmarl.environments.MultiAgentEnv):
    """The first agent is done from step 2 on, and the game is won at step `won_at`. Each is paid its number."""

    def __init__(self, max_steps=4, won_at=99):
        super().__init__(2)
        self.max_steps, self.won_at = max_steps, won_at
        self.observation_spaces = dict.fromkeys(self.agents, spaces.Box(0, 9, (2,)))
        self.action_spaces = dict.fromkeys(self.agents, spaces.Discrete(3))

    def reset(self, key):
        return self.get_obs(0), jnp.int32(0)

    def get_obs(self, t):
        return {"agent_0": jnp.array([1.0, t]), "agent_1": jnp.array([2.0, t]), "world_state": jnp.full(3, 100.0 + t)}

    def get_avail_actions(self, t):
        return {"agent_0": (jnp.arange(3) == t % 3) & (t < 2), "agent_1": jnp.arange(3) == (t + 1) % 3}

    def step_env(self, key, t, actions):
        over = (t + 1 >= self.max_steps) | (t + 1 == self.won_at)
        dones = {"agent_0": over | (t >= 1), "agent_1": over, "__all__": over}
        rewards = {"agent_0": 1.0 * (t < 2), "agent_1": 2.0}
        return self.get_obs(t + 1), t + 1, rewards, dones, {"time": t + 1, "number": jnp.array([1, 2])}


@pytest.mark.parametrize(
    ("env", "options", "won"),
    [
        (Relay(), {}, False),
        (Relay(won_at=4), {}, True),
        (Relay(max_steps=9, won_at=4), {}, True),
        (Relay(max_steps=3), {"max_episode_steps": 4}, False),
    ],
    ids=["time limit", "won at the time limit", "won", "longer time limit"],
)
def test_agents_leave_and_only_a_time_limit_bootstraps(env, options, won):
    env = rl.make(env, **options)
    run, batch = first_rollout(env, 8, num_envs=2, state=True)
    time, number = np.broadcast_arrays(np.arange(8)[:, None] % 4, np.array([1, 2, 1, 2]))
    acted, last = (number == 2) | (time < 2), (number == 2) & (time == 3)
    np.testing.assert_array_equal(batch.mask, acted)
    np.testing.assert_array_equal(batch.reward, number * acted)
    np.testing.assert_array_equal(batch.obs["observation"], np.stack([number, time], -1))
    np.testing.assert_array_equal(batch.next_obs["observation"], np.stack([number, time + 1], -1))
    np.testing.assert_array_equal(batch.next_obs["state"][..., 0], 101 + time)
    np.testing.assert_array_equal(batch.action[acted], ((time + number - 1) % 3)[acted])
    np.testing.assert_array_equal(batch.terminated, ((number == 1) & (time == 1)) | (last & won))
    np.testing.assert_array_equal(batch.truncated, ~acted | (last & (not won)))
    assert (run.metrics[-1]["return"], run.metrics[-1]["length"], run.steps) == (5, 4, 16)
    evaluation = rl.evaluate(run.policy, env, episodes=3)
    assert evaluation.returns.tolist() == [5] * 3 and evaluation.info == {"number": 1.5, "time": 4}


def test_a_repeated_action_keeps_each_agents_rewards_and_last_observation():
    env = rl.make(Relay(), action_repeat=3, action_mask=False)
    run, batch = first_rollout(env, 4, state=True)
    assert env.spaces.time_limit == 2 and batch.mask.tolist() == [[True, True], [False, True]] * 2
    assert batch.reward.tolist() == [[2, 6], [0, 2]] * 2
    assert batch.next_obs["observation"][batch.mask].tolist() == [[1, 2], [2, 3], [2, 4]] * 2
    assert batch.terminated[batch.mask].tolist() == [True, False, False] * 2
    assert (run.metrics[-1]["return"], run.metrics[-1]["length"]) == (5, 2)


@pytest.mark.parametrize(
    ("recipe", "keywords"),
    [
        ("a3c", {"num_envs": 2, "horizon": 4}),
        ("ppo_kl", {"num_envs": 2, "horizon": 4}),
        ("dqn", {"warmup": 4, "batch_size": 4, "capacity": 64, "n_step": 2, "num_envs": 1}),
    ],
)
def test_other_recipes_count_steps_of_the_whole_team(recipe, keywords):
    env = rl.make(Relay())
    run = rl.train(getattr(rl.agents, recipe)(env, hidden=(8,), **keywords), env, steps=16, log_every=16, **QUIET)
    assert run.steps == run.state.step == 16 and (run.metrics[-1]["return"], run.metrics[-1]["episodes"]) == (5, 4)


@pytest.mark.slow
def test_a_run_resumes_bit_for_bit_and_is_the_same_in_a_sweep_or_on_two_devices(tmp_path):
    env = rl.make(SPREAD, max_steps=4)
    agent = rl.agents.ppo(env, critic_only=("state",), **SMALL)
    whole = rl.train(agent, env, steps=64, **QUIET)
    for steps in (32, 64):
        resumed = rl.train(agent, env, steps=steps, out=tmp_path, **QUIET)
    assert_identical(resumed.state, whole.state)
    assert_close(rl.train(agent, env, steps=64, devices=2, **QUIET).policy.params, whole.policy.params)
    swept = rl.sweep(lambda: agent, env, steps=64, seeds=1, devices=1, **QUIET)
    assert swept.scores[0] == pytest.approx(resumed.evaluations[-1]["mean_return"], rel=1e-4)

    theirs = jaxmarl.make("MPE_simple_spread_v3")
    obs, _ = jax.vmap(theirs.reset)(jax.random.split(jax.random.key(0), 5))
    actions = rl.load(tmp_path).policy(obs)
    assert_identical(actions, {agent: whole.policy(obs[agent]) for agent in theirs.agents})
    runtime = pytest.importorskip("onnxruntime")
    session = runtime.InferenceSession(whole.policy.export(tmp_path / "policy.onnx"))
    np.testing.assert_array_equal(session.run(None, {"obs": np.array(obs["agent_1"])})[0], actions["agent_1"])


@pytest.mark.parametrize(
    ("name", "repeat"),
    [
        ("MPE_simple_spread_v3", 2),
        *(pytest.param(x, 1, marks=pytest.mark.slow) for x in ("overcooked", "overcooked_v2")),
    ],
)
def test_an_episode_is_drawn(name, repeat):
    env, frames = rl.make(f"jaxmarl/{name}", max_episode_steps=6 * repeat, action_repeat=repeat), []
    rl.evaluate(first_rollout(env, 1)[0].policy, drawing(env, frames.append), episodes=1, sample=True)
    assert len(frames) == 7 and (frames[0] != frames[-1]).any()


@pytest.mark.slow
def test_each_agent_has_its_own_signals():
    game = jaxmarl.make("MPE_simple_spread_v3")

    class Costly(type(game)):
        def step_env(self, key, state, actions):
            by_name = {agent: float(i) for i, agent in enumerate(self.agents)}
            return *super().step_env(key, state, actions)[:4], {"own": np.arange(3), "named": by_name, "all": 0.5}

    env = rl.make(Costly(), signals=("own", "named", "all"), max_episode_steps=3, action_repeat=2)
    run, batch = first_rollout(env, 2)
    assert batch.extras["own"].tolist() == batch.extras["named"].tolist() == [[0, 2, 4], [0, 1, 2]]
    assert batch.extras["all"].tolist() == [[1] * 3, [0.5] * 3]
    assert (run.metrics[-1]["signals/own"], run.metrics[-1]["signals/all"]) == (3, 1.5)
    assert rl.rollout(lambda obs: 0, env, episodes=1).extras["own"].tolist() == [0, 0, 2, 1, 4, 2]
    with pytest.raises(rl.UsageError, match="lacks the signal 'cost'"):
        rl.make(game, signals="cost")


@pytest.mark.slow
def test_the_dead_of_a_battle_stay_for_the_teams_reward():
    env, frames = rl.make("jaxmarl/HeuristicEnemySMAX", num_allies=2, num_enemies=3), []
    run, batch = first_rollout(env, 60, num_envs=2, state=True)
    dead = batch.obs["action_mask"].sum(-1) == 1
    assert batch.mask.all() and dead.any() and (batch.action[dead] == 4).all()
    assert batch.terminated.any() and (batch.terminated[:, ::2] == batch.terminated[:, 1::2]).all()
    assert run.metrics[-1]["info/is_success"] == 0
    evaluation = rl.evaluate(run.policy, drawing(env, frames.append), episodes=1)
    assert len(frames) == evaluation.lengths[0] + 1 and (frames[0] != frames[-1]).any()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: "jaxmarl/MPE_simple_tag_v3", "different spaces.*observation space of 'adversary_0'"),
        (lambda: "jaxmarl/hanabi", "is turn-based"),
        (lambda: "jaxmarl/storm_np", "no dict of observations by agent"),
        (lambda: "jaxmarl/MPE_spread", f"Did you mean '{SPREAD}'"),
        (lambda: wrappers.LogWrapper(Relay()), "LogWrapper wraps step.*the environment inside it"),
    ],
)
def test_what_cannot_be_a_team_is_refused(build, message):
    with pytest.raises(rl.UsageError, match=message):
        rl.make(build())


def test_an_offline_agent_is_refused():
    env = rl.make(Relay())
    with pytest.raises(rl.UsageError, match="bc learns from a data set"):
        rl.train(rl.agents.bc(env), env, steps=1, data={}, **QUIET)
