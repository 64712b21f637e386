"""An environment that would spoil a run in silence is refused, or gets one warning that names the cause."""

import json

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TransformObservation

import jaxrl as rl
from jaxrl.envs.fidelity import refuse_statistics, require_faithful
from jaxrl.envs.gym.trial import run_trial
from tests.training.support import QUIET, Clock, GymClock, Idle, Zero


def train(env, steps=4, **options):
    env = rl.make(env)
    agent = rl.Agent(spaces=env.spaces, networks=[], actor=Zero(env.spaces), learner=Idle(), num_envs=env.num_envs or 1)
    return rl.train(agent, env, steps=steps, **QUIET, **options)


class OwnGenerator(GymClock):
    """Pays at random from step `first` on, from a generator that no seed reaches."""

    def __init__(self, first, seed=0):
        super().__init__(8)
        self.first, self.rng = first, np.random.default_rng(seed)

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.rng.random() if self.t >= self.first else 0.0, *rest


def test_an_environment_that_fails_its_trial_is_said_to_be_stepped_from_python(caplog):
    class Picky(GymClock):
        def step(self, action):
            raise KeyError("no such move")

    assert not run_trial(rl.make(lambda: Picky(8))).any_thread
    (message,) = caplog.messages
    assert "KeyError" in message and "no such move" in message and "stepped from Python" in message


def seen_as(space, change):
    return lambda: TransformObservation(GymClock(8), change, space)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: OwnGenerator(1), "different results for the same seed"),
        (lambda: OwnGenerator(1, None), "different results for the same seed"),
        (lambda: OwnGenerator(8), "played the same episodes, whatever its seed"),
    ],
)
def test_one_warning(env, message, caplog):
    train(env, eval_every=2)
    assert [message in record.getMessage() for record in caplog.records] == [True]


@pytest.mark.parametrize(
    ("space", "change", "refused"),
    [
        (Box(0, np.inf, (1,), np.float64), lambda x: 1.7e9 + np.float64(x), True),
        (Box(1.7e9, 1.7e9 + 1000, (1,), np.float64), np.float64, True),
        (Box(0, 2**40, (1,), np.int64), lambda x: np.int64(x * 5e8), True),
        (Box(0, np.inf, (1,), np.float64), lambda x: np.float64(x) * 5e8, False),
        (Box(0, np.inf, (1,), np.float32), lambda x: 1.7e9 + x, False),
    ],
)
def test_an_observation_that_float32_would_blur_is_refused_in_a_new_run(space, change, refused):
    env = rl.make(seen_as(space, change))
    require_faithful(env, begun=refused)
    if refused:
        with pytest.raises(rl.UsageError, match="apart by less than 128"):
            train(env)


class Centered(gymnasium.ObservationWrapper):
    """A normalizer that declares nothing."""

    total, count = 0, 0

    def observation(self, obs):
        self.total, self.count = self.total + obs, self.count + 1
        return obs - self.total / self.count


class Noisy(gymnasium.ObservationWrapper):
    def __init__(self, env, seed):
        super().__init__(env)
        self.rng = np.random.default_rng(seed)

    def observation(self, obs):
        return obs + self.rng.random(obs.shape, np.float32)


def normalized():
    return NormalizeObservation(GymClock(8))


@pytest.mark.parametrize(
    "build",
    [
        lambda: normalized,
        lambda: lambda: NormalizeReward(GymClock(8)),
        lambda: rl.make("CartPole-v1", wrappers=[Centered]),
        lambda: gymnasium.wrappers.vector.NormalizeObservation(gymnasium.make_vec("CartPole-v1", 2)),
        lambda: SyncVectorEnv([GymClock, normalized], observation_mode="different"),
        pytest.param(lambda: AsyncVectorEnv([normalized], context="spawn"), marks=pytest.mark.exhaustive),
    ],
)
def test_running_statistics_are_refused_before_anything_is_written(build, tmp_path):
    with pytest.raises(rl.UsageError, match="whose running statistics are not saved"):
        train(build(), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_running_statistics_are_refused_wherever_a_policy_is_scored():
    spaces = rl.make(normalized).spaces
    agent = rl.Agent(spaces=spaces, networks=[], actor=Zero(spaces), learner=Idle())
    for use in (
        lambda: train(GymClock, eval_env=normalized),
        lambda: rl.evaluate(rl.Policy(agent, {}, {}, 0), normalized),
        lambda: rl.sweep(lambda: agent, normalized, steps=4, seeds=1, **QUIET),
    ):
        with pytest.raises(rl.UsageError, match="NormalizeObservation, whose running statistics"):
            use()


def test_fixed_statistics_and_noise_are_not_refused(caplog):
    def fixed():
        env = normalized()
        env.update_running_mean = False
        return env

    refuse_statistics(rl.make(fixed))
    assert not caplog.text
    for seed in (0, None):
        refuse_statistics(rl.make("CartPole-v1", wrappers=[lambda env, seed=seed: Noisy(env, seed)]))
    assert caplog.text.count("different results for the same seed") == 2


def test_a_run_that_began_with_running_statistics_may_finish(tmp_path, caplog):
    train(rl.make("CartPole-v1"), out=tmp_path, eval_every=0)
    manifest, wrappers = json.loads((tmp_path / "run.json").read_text()), ["gymnasium.wrappers:NormalizeReward"]
    manifest["settings"]["env"]["wrappers"] = wrappers
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    assert train(rl.make("CartPole-v1", wrappers=wrappers), steps=8, out=tmp_path, eval_every=0).steps == 8
    assert "NormalizeReward, whose running statistics are not saved" in caplog.text


def test_same_step_autoreset_is_refused_if_it_would_overwrite_the_last_observation():
    class Thrifty(GymClock):
        def __init__(self):
            super().__init__(3)
            self.buffer = np.zeros(1, np.float32)

        def reset(self, **keywords):
            self.buffer[:], info = super().reset(**keywords)
            return self.buffer, info

        def step(self, action):
            self.buffer[:], *rest = super().step(action)
            return self.buffer, *rest

    assert rl.make(SyncVectorEnv([Thrifty])).num_envs == 1
    with pytest.raises(rl.UsageError, match="reuse the array of their observation"):
        rl.make(SyncVectorEnv([Thrifty], autoreset_mode=AutoresetMode.SAME_STEP))


def test_a_failure_to_close_hides_no_earlier_error_and_leaves_no_copy_open():
    class Stuck(GymClock):
        def close(self):
            closed.append(self)
            if len(closed) > 1:  # The first is the one that make describes.
                raise BrokenPipeError

    closed = []
    with pytest.raises(ZeroDivisionError, match="then raised BrokenPipeError"), rl.make(Stuck).open(3, 0):
        raise ZeroDivisionError
    assert len(closed) == 4


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "Taxi-v4", "Hopper-v5", lambda: GymClock(8)])
def test_an_ordinary_environment_gets_none(env, caplog):
    train(env, eval_every=2)
    assert caplog.text == ""


def test_a_rare_reward_that_follows_the_seed_gets_none(caplog):
    class Lottery(GymClock):
        def step(self, action):
            return np.zeros(1, np.float32), float(self.np_random.random() < 0.1), True, False, {}

    policy = train(Lottery).policy
    assert 0 in [rl.evaluate(policy, Lottery, episodes=10, seed=seed).mean_return for seed in range(8)]
    assert caplog.text == ""


def test_an_evaluation_is_never_given_the_instance_that_trains():
    instance = GymClock(8)
    with pytest.raises(rl.UsageError, match="a new environment each time"):
        train(lambda: instance, eval_every=2, eval_episodes=1, callback=pytest.fail)


@pytest.mark.parametrize("value", [0.7, 300, -1])
def test_bytes_that_are_not_bytes_are_refused(value):
    space, message = Box(0, 255, (1,), np.uint8), f"holds {value}, but its space has whole numbers from 0 to 255"
    with pytest.raises(rl.UsageError, match=message):
        train(seen_as(space, lambda x: np.full(1, value)))
    run = train(seen_as(space, lambda x: x))
    with pytest.raises(rl.UsageError, match=message):
        run.policy([value])


def test_a_compiled_environment_whose_bytes_are_floats_is_refused():
    class Faded(Clock):
        observation_space = Box(0, 255, (1,), np.uint8)

        def reset(self, key):
            return 0, jnp.full(1, 0.7)

    with pytest.raises(rl.UsageError, match="is float32, but its space has bytes"):
        rl.make(Faded())


def test_a_compiled_environment_whose_choice_leaves_its_space_stops_the_run():
    class Roaming(Clock):
        observation_space = gymnasium.spaces.Discrete(2, start=5)

        def reset(self, key):
            return 5, 5

        def step(self, t, action, key):
            return t + 1, t + 1, 1.0, False

    with pytest.raises(rl.UsageError, match="outside its space at step 3"):
        train(Roaming())


class OldStep(GymClock):
    def step(self, action):
        return np.zeros(1, np.float32), 0.0, False, {}


class OldReset(GymClock):
    def reset(self, **_):
        return np.zeros(1, np.float32)


@pytest.mark.parametrize(
    "env", [OldStep, lambda: gymnasium.wrappers.TimeLimit(OldStep(), 5), lambda: SyncVectorEnv([OldStep]), OldReset]
)
def test_the_old_gym_api_is_named(env):
    with pytest.raises(rl.UsageError, match="old Gym API"):
        train(env)


def test_a_sweep_refuses_devices_and_waves_that_it_cannot_use():
    spaces = Clock().spaces
    agent = rl.Agent(spaces=spaces, networks=[], actor=Zero(spaces), learner=Idle())
    for keywords in ({"devices": 2}, {"wave": 2}):
        with pytest.raises(rl.UsageError, match="leave out devices and wave"):
            rl.sweep(lambda: agent, lambda: GymClock(3), steps=4, seeds=2, **keywords, **QUIET)
    assert rl.sweep(lambda: agent, lambda: GymClock(3), steps=4, seeds=2, devices=1, **QUIET).scores.tolist() == [3, 3]
