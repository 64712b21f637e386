"""An environment that would spoil a run in silence is refused, or gets one warning that names the cause."""

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TransformObservation

import jaxrl as rl
from tests.training.support import QUIET, Clock, GymClock, Idle, Zero


def train(env, **options):
    env = rl.make(env)
    agent = rl.Agent(spaces=env.spaces, networks=[], actor=Zero(env.spaces), learner=Idle(), num_envs=env.num_envs or 1)
    return rl.train(agent, env, steps=4, **QUIET, **options)


class OwnGenerator(GymClock):
    """Pays at random from step `first` on, from a generator that no seed reaches."""

    def __init__(self, first, seed=0):
        super().__init__(8)
        self.first, self.rng = first, np.random.default_rng(seed)

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.rng.random() if self.t >= self.first else 0.0, *rest


def seen_as(space, change):
    return lambda: TransformObservation(GymClock(8), change, space)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (lambda: NormalizeObservation(GymClock(8)), "NormalizeObservation, whose statistics are not saved"),
        (lambda: NormalizeReward(GymClock(8)), "NormalizeReward, whose statistics are not saved"),
        (lambda: OwnGenerator(1), "different results for the same seed"),
        (lambda: OwnGenerator(1, None), "different results for the same seed"),
        (lambda: OwnGenerator(8), "played the same episodes, whatever its seed"),
        (seen_as(Box(0, np.inf, (1,), np.float64), lambda x: 1.7e9 + np.float64(x)), "apart by less than 128"),
    ],
)
def test_one_warning(env, message, caplog):
    train(env, eval_every=2)
    assert [message in record.getMessage() for record in caplog.records] == [True]


def test_a_vector_environment_that_normalizes(caplog):
    train(gymnasium.wrappers.vector.NormalizeObservation(gymnasium.make_vec("CartPole-v1", 2)))
    assert "NormalizeObservation, whose statistics are not saved" in caplog.text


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


def test_a_compiled_environment_whose_bytes_are_floats(caplog):
    class Faded(Clock):
        observation_space = Box(0, 255, (1,), np.uint8)

        def reset(self, key):
            return 0, jnp.full(1, 0.7)

    rl.make(Faded())
    assert "is float32, but its space has bytes" in caplog.text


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
