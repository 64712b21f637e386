"""A Gymnasium environment in the loop: called back from the compiled chunk, or stepped from Python."""

import functools
import signal
import sqlite3
import threading
import traceback

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.envs.gym.trial import run_trial
from jaxrl.training import gym_runners, saving
from tests.envs.support import Counter, Faulty, Strict, random_space
from tests.training.support import QUIET, SMALL_PPO, SMALL_SAC, GymClock, Idle, Zero, assert_close, assert_identical

BOTH_WAYS = pytest.mark.parametrize("same_thread", [False, True], ids=["called back", "from Python"])


class Hooked(gymnasium.Wrapper):
    """Calls `Hooked.hook`, if there is one, before each step."""

    hook = None

    def step(self, action):
        if Hooked.hook:
            Hooked.hook()
        return self.env.step(action)


@functools.cache
def hooked(name, same_thread):
    env = rl.make("Pendulum-v1", wrappers=[Hooked], max_episode_steps=11, same_thread=same_thread)
    assert run_trial(env).any_thread != same_thread
    return getattr(rl.agents, name)(env, **(SMALL_SAC if name == "sac" else SMALL_PPO)), env


def at_step(monkeypatch, step, event):
    steps = iter(range(1, 10**9))
    monkeypatch.setattr(Hooked, "hook", lambda: next(steps) == step and event())


def break_down():
    raise ZeroDivisionError("the simulator broke")


@pytest.mark.parametrize(
    "name", [pytest.param("sac", marks=pytest.mark.exhaustive), pytest.param("ppo", marks=pytest.mark.slow)]
)
def test_both_ways_give_the_same_run_and_only_one_dispatches_each_step(name, monkeypatch):
    from_python = rl.train(*hooked(name, True), steps=64, **QUIET)
    monkeypatch.setattr(gym_runners, "_act", None)
    called_back = rl.train(*hooked(name, False), steps=64, **QUIET)
    assert_close(called_back.state, from_python.state)
    scores = [rl.evaluate(called_back.policy, hooked(name, way)[1], episodes=12, sample=True) for way in (False, True)]
    assert_close(*(score.returns for score in scores))


@pytest.mark.parametrize(
    ("name", "saved", "same_thread"),
    [
        ("sac", 77, False),
        pytest.param("sac", 77, True, marks=pytest.mark.exhaustive),
        ("ppo", 64, False),
        ("ppo", 64, True),
    ],
)
def test_an_exception_comes_after_a_save_from_which_the_run_resumes_bitwise(
    name, saved, same_thread, tmp_path, monkeypatch
):
    agent, env = hooked(name, same_thread)
    whole, options = rl.train(agent, env, steps=128, **QUIET), {"out": tmp_path, "eval_every": 0, **QUIET}
    at_step(monkeypatch, 78, break_down)
    with pytest.raises(ZeroDivisionError, match="the simulator broke") as raised:
        rl.train(agent, env, steps=128, **options)
    assert traceback.extract_tb(raised.tb)[-1].name == "break_down"
    assert rl.load(tmp_path).steps == saved
    assert_identical(rl.train(agent, env, steps=128, **options).state, whole.state)


@BOTH_WAYS
def test_a_signal_stops_the_run_inside_a_rollout_and_it_resumes_bitwise(same_thread, tmp_path, monkeypatch, capfd):
    agent, env = hooked("ppo", same_thread)
    whole, options = rl.train(agent, env, steps=128, **QUIET), {"out": tmp_path, "eval_every": 0, **QUIET}
    delivered, noted = [], threading.Event()

    def hang_up():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGHUP)
        while "A second signal" not in capfd.readouterr().err:
            noted.wait(0.01)

    previous = signal.signal(signal.SIGHUP, lambda *_: delivered.append(rl.load(tmp_path).steps))
    try:
        at_step(monkeypatch, 70, hang_up)
        rl.train(agent, env, steps=128, **options)
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert delivered == [64]
    assert_identical(rl.train(agent, env, steps=128, **options).state, whole.state)


class Fragile(rl.Actor):
    """Acts with NaN from the sixth step of an episode."""

    def act(self, apply, step, obs, carry, key, *, greedy):
        return jnp.where(obs >= 5, jnp.nan, 0 * obs), carry, {}


@BOTH_WAYS
def test_a_nan_action_reaches_no_environment_and_the_rollouts_before_it_are_saved(same_thread, tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "_BACKUP_BYTES", 0)
    env = rl.make(GymClock, same_thread=same_thread)  # It asserts that each action is in its space.
    agent = rl.Agent(spaces=env.spaces, networks=[], actor=Fragile(), learner=Idle(), num_envs=2, horizon=4)
    with pytest.raises(rl.NonFiniteError, match="the action at step 11;"):
        rl.train(agent, env, steps=40, out=tmp_path, **QUIET)
    assert rl.load(tmp_path, agent).steps == 8
    with pytest.raises(rl.UsageError, match="NaN or infinite return or action"):
        rl.evaluate(rl.Policy(agent, {}, {}, jnp.zeros(())), env)


class Spy(rl.Learner):
    def init(self, train_state, batch):
        return train_state.with_new_slot("batch", batch)

    def update(self, train_state, batch, key):
        return train_state.with_slot("batch", batch), rl.Aux({})


def test_nested_spaces_cross_into_the_program_unchanged():
    rng = np.random.default_rng(3)
    for _ in range(4):
        env = rl.make(functools.partial(Strict, random_space(rng), random_space(rng), 2))
        agent = rl.Agent(spaces=env.spaces, networks=[], actor=Zero(env.spaces), learner=Spy(), num_envs=3, horizon=3)
        batch = rl.train(agent, env, steps=9, **QUIET).state.slots["batch"]
        assert run_trial(env).any_thread
        with env.open(3, 0) as stepper:
            for t in range(3):
                assert_identical(batch[t].obs, stepper.obs)
                outcome = stepper.step(jax.device_get(env.spaces.zero_action(3)))
                assert_identical((batch[t].next_obs, batch.reward[t], batch.terminated[t]), outcome[:3])


class Database(Counter):
    def __init__(self):
        super().__init__()
        self.connection = sqlite3.connect(":memory:")

    def step(self, action):
        self.connection.execute("select 1")
        return super().step(action)

    def close(self):
        self.connection.close()


class Reconnecting(Counter):
    def reset(self, **options):
        self.thread = threading.get_ident()
        return super().reset(**options)

    def step(self, action):
        assert self.thread == threading.get_ident()
        return super().step(action)


@pytest.mark.parametrize(
    ("env", "any_thread"),
    [
        (Counter, True),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), True),
        (Database, False),
        (lambda: Reconnecting(9), False),
        (lambda: gymnasium.make("jaxrl/CartPole-v1"), False),
        (lambda: gymnasium.make("CartPole-v1", render_mode="rgb_array"), False),
        (lambda: Strict(gymnasium.spaces.Box(0, 255, (8, 8, 3), np.uint8), gymnasium.spaces.Discrete(2)), False),
    ],
    ids=["plain", "vector", "thread-bound", "bound by reset", "JAX", "drawing", "pixels"],
)
def test_only_what_any_thread_may_step_is_called_back(env, any_thread):
    assert run_trial(rl.make(env)).any_thread == any_thread


class Swapping(gymnasium.Wrapper):
    """Builds its task anew for each episode, and pays a number too small for a normal float32."""

    def reset(self, **options):
        self.env = GymClock(9)
        return self.env.reset(seed=0)

    def step(self, action):
        obs, _, *rest = self.env.step(action)
        return obs, 1e-40, *rest


@BOTH_WAYS
def test_a_swapped_environment_with_denormal_rewards_resumes_exactly_under_x64(same_thread, tmp_path, caplog):
    with jax.enable_x64(True):
        env = rl.make(GymClock, wrappers=[Swapping], same_thread=same_thread)
        agent = rl.Agent(spaces=env.spaces, networks=[], actor=Zero(env.spaces), learner=Spy())
        for steps in (4, 6):
            run = rl.train(agent, env, steps=steps, out=tmp_path, **QUIET)
    assert run.state.slots["batch"].next_obs.item() == 6
    assert caplog.text == ""


class Clocked(rl.Actor):
    """Its action is a hundredth of the steps that the agent has learned from."""

    def act(self, apply, step, obs, carry, key, *, greedy):
        return jnp.full_like(obs, step / 100), carry, {}


@BOTH_WAYS
def test_overlap_acts_one_update_behind_and_loses_no_step(same_thread):
    env = rl.make(functools.partial(Counter, 4, action_space=GymClock.action_space), workers=1, same_thread=same_thread)
    learner = rl.Replay(Idle(), capacity=6, batch_size=1)
    agent = rl.Agent(spaces=env.spaces, networks=[], actor=Clocked(), learner=learner)
    stored = rl.train(agent, env, steps=6, overlap=True, **QUIET).state.slots["replay"]["ring"].data
    np.testing.assert_allclose(100 * stored.action[:, 0], [0, 0, 1, 2, 3, 4], atol=1e-5)
    assert (stored.obs[:, 0].tolist(), stored.next_obs[:, 0].tolist()) == ([0, 1, 2, 3, 0, 1], [1, 2, 3, 4, 1, 2])


@pytest.mark.slow
def test_an_overlapped_run_resumes_bitwise_and_only_with_overlap(tmp_path):
    env = rl.make("Pendulum-v1", workers=1, max_episode_steps=11)
    agent, options = rl.agents.ddpg(env, **SMALL_SAC), {"eval_every": 0, "overlap": True, **QUIET}
    whole = rl.train(agent, env, steps=40, **options)
    rl.train(agent, env, steps=17, out=tmp_path, **options)
    with pytest.raises(rl.UsageError, match="overlap=True, but now it is not set"):
        rl.train(agent, env, steps=40, out=tmp_path)
    assert_identical(rl.train(agent, env, steps=40, out=tmp_path, **options).state, whole.state)
    with pytest.raises(rl.UsageError, match="overlap needs a Gymnasium environment with workers"):
        rl.train(*hooked("sac", False), steps=1, overlap=True)


class Late(rl.Actor):
    def act(self, apply, step, obs, carry, key, *, greedy):
        return jnp.full(1, step >= 7, jnp.int32), carry, {}


def test_a_workers_exception_keeps_its_class_and_comes_after_a_save(tmp_path):
    env = rl.make(Faulty, fault="raise", workers=1)
    agent = rl.Agent(spaces=env.spaces, networks=[], actor=Late(), learner=Idle())
    with pytest.raises(ZeroDivisionError, match=r"(?s)in step.*the simulator broke") as raised:
        rl.train(agent, env, steps=20, out=tmp_path, eval_every=0, **QUIET)
    assert isinstance(raised.value, RuntimeError)
    assert rl.load(tmp_path, agent).steps == 7
