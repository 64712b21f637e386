import functools

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers

from jaxrl.envs.make import make
from jaxrl.errors import UsageError
from tests.envs.support import Counter, Masked, Strict, random_space, rollout

COUNTERS = [functools.partial(Counter, 2), functools.partial(Counter, 3, "truncated")]


def transitions(env, steps=12):
    """Each copy's real `(obs, next_obs, reward, terminated, truncated)`."""
    found = [[] for _ in range(env.num_envs)]
    with env.open(env.num_envs, 0) as stepper:
        obs = stepper.obs
        for (next_obs, *rest, mask, _), following in rollout(env, stepper, env.num_envs, steps):
            assert (mask is not None) == env.masks_steps
            for i, row in enumerate(found):
                if mask is None or mask[i]:
                    row.append((obs[i, 0], next_obs[i, 0], *(x[i] for x in rest)))
                else:
                    assert [x[i] for x in rest] == [0, False, True]
            obs = following
    return found


def assert_counts(env, scale=1):
    short, long = transitions(env)
    assert short[:6] == [(0, scale, 1, False, False), (scale, 2 * scale, 1, True, False)] * 3
    assert long[:6] == [(t * scale, (t + 1) * scale, 1, False, t == 2) for t in range(3)] * 2


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_mode_gives_only_real_transitions(mode):
    vector = SyncVectorEnv(COUNTERS, copy=False, autoreset_mode=mode)
    assert_counts(make(vector))
    assert not vector.closed


@pytest.mark.parametrize("mode", AutoresetMode)
def test_async(mode):
    vector = AsyncVectorEnv(COUNTERS, context="spawn", autoreset_mode=mode)
    try:
        assert_counts(make(vector))
    finally:
        vector.close()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_wrapped(mode):
    vector = SyncVectorEnv(COUNTERS, autoreset_mode=mode)
    assert_counts(make(wrappers.RecordEpisodeStatistics(vector)))


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED])
def test_wrapped_observations(mode):
    vector = SyncVectorEnv(COUNTERS, autoreset_mode=mode)
    double = functools.partial(
        wrappers.VectorizeTransformObservation,
        wrapper=gymnasium.wrappers.TransformObservation,
        func=lambda x: 2 * x,
        observation_space=None,
    )
    assert_counts(make(vector, wrappers=[double]), scale=2)


def test_native():
    env = make(gymnasium.make_vec("CartPole-v1", 3))
    assert (env.num_envs, env.masks_steps, env.spaces.time_limit) == (3, True, 500)
    for row in transitions(env, 100):
        obs, next_obs, reward, terminated, _ = np.array(row).T
        assert terminated.sum() > 1 and (reward == 1).all()
        np.testing.assert_array_equal(obs[1:] == next_obs[:-1], terminated[:-1] == 0)


@pytest.mark.parametrize("where", ["obs", "info", "method"])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_masks(mode, where):
    env = make(SyncVectorEnv([lambda: Masked(where), lambda: Masked(where, 9, None)], autoreset_mode=mode))
    with env.open(2, 0) as stepper:
        masks = [outcome.next_obs["action_mask"].tolist() for outcome, _ in rollout(env, stepper, 2, 3)]
        assert masks == [[[0, 1, 0]] * 2, [[0, 0, 1]] * 2, [[1, 1, 1], [1, 0, 0]]]
        assert stepper.obs["action_mask"][0].tolist() == ([1, 1, 1] if env.masks_steps else [1, 0, 0])


@pytest.mark.filterwarnings("ignore:.*Casting input")  # SyncVectorEnv hands out scalars for a Box of rank 0.
def test_modes_agree_on_random_nested_spaces():
    rng = np.random.default_rng(0)
    for _ in range(15):
        spaces, runs = (random_space(rng), random_space(rng)), []
        for mode in (AutoresetMode.SAME_STEP, AutoresetMode.DISABLED):
            env = make(SyncVectorEnv([functools.partial(Strict, *spaces, n) for n in (2, 3)], autoreset_mode=mode))
            with env.open(2, 0) as stepper:
                runs.append(rollout(env, stepper, 2, 4))
        np.testing.assert_equal(*runs)


def test_restoring_starts_new_episodes():
    env = make(gymnasium.make_vec("CartPole-v1", 2, "sync"))
    with env.open(2, 0) as stepper:
        rollout(env, stepper, 2, 3)
        snapshot = stepper.snapshot()
    with env.open(2, 0) as stepper:
        first = stepper.obs
        assert not stepper.restore(snapshot)
        assert not np.isin(stepper.obs, first).any() and np.abs(stepper.obs).max() <= 0.05


def test_its_count_is_fixed_and_it_has_one_user_at_a_time():
    env = make(SyncVectorEnv(COUNTERS))
    with pytest.raises(UsageError, match="Use num_envs=2"):
        env.open(3, 0)
    with env.open(2, 0), pytest.raises(UsageError, match="already running"):
        env.open(2, 1)
