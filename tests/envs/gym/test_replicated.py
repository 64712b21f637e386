import copy
import functools
import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from jaxrl.envs.gym import replicated
from jaxrl.envs.make import make
from jaxrl.errors import UsageError
from tests.envs.support import Counter, Masked, Strict, random_space, rollout


class Altered(gymnasium.Wrapper):
    """Passes observations, rewards and flags through functions."""

    def __init__(self, env, obs=copy.copy, reward=float, flag=bool):
        super().__init__(env)
        self.obs, self.reward, self.flag = obs, reward, flag

    def reset(self, **kwargs):
        return self.obs(self.env.reset(**kwargs)[0]), {}

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        return self.obs(obs), self.reward(reward), self.flag(terminated), self.flag(truncated), info


def run(env, steps=7, seed=0, n=2):
    with env.open(n, seed) as stepper:
        return rollout(env, stepper, n, steps)


@pytest.mark.parametrize("ending", ["terminated", "truncated", "both"])
def test_counters_of_two_lengths_give_only_real_transitions(ending):
    lengths = itertools.cycle([3, 2])  # The first is taken by make.
    for t, (outcome, obs) in enumerate(run(make(lambda: Counter(next(lengths), ending)))):
        successor, ended = t % np.array([2, 3]) + 1, (t + 1) % np.array([2, 3]) == 0
        np.testing.assert_array_equal(outcome.next_obs[:, 0], successor)
        np.testing.assert_array_equal(obs[:, 0], np.where(ended, 0, successor))
        np.testing.assert_array_equal(outcome.reward, np.ones(2, np.float32), strict=True)
        np.testing.assert_array_equal(outcome.terminated, ended & (ending != "truncated"), strict=True)
        np.testing.assert_array_equal(outcome.truncated, ended & (ending != "terminated"), strict=True)
        assert outcome.mask is None


def test_a_time_limit_truncates_and_never_terminates():
    outcomes = [outcome for outcome, _ in run(make(Counter, length=None, max_episode_steps=5), steps=10)]
    assert [t for t, outcome in enumerate(outcomes) if outcome.truncated.all()] == [4, 9]
    assert not any(outcome.terminated.any() for outcome in outcomes)


def into_shared_buffer(obs, buffer=np.zeros(1, np.float32)):  # noqa: B008
    buffer[:] = obs
    return buffer


@pytest.mark.parametrize(
    "changes",
    [
        {"obs": into_shared_buffer},
        {"obs": np.ndarray.tolist, "reward": int, "flag": int},
        {"obs": np.ndarray.item, "reward": bool, "flag": np.bool_},
        {"obs": lambda x: np.int8(x[0]), "reward": np.float16, "flag": np.float32},
        {"obs": np.float64, "reward": lambda x: np.array([[x]]), "flag": lambda x: np.array([x])},
    ],
)
def test_untidy_environments_give_the_same_result(changes):
    np.testing.assert_equal(run(make(lambda: Altered(Counter(), **changes))), run(make(Counter)))


@pytest.mark.parametrize(
    ("space", "changes", "message"),
    [
        (Box(0, 9, (3,)), {}, r"obs has shape \(1,\), but its space has numbers of shape \(3,\)"),
        (Dict(t=Box(0, 9, (1,))), {}, "must be a dict"),
        (Discrete(2), {}, "holds 2"),
        (Discrete(9), {"obs": lambda x: x / 2}, "holds 0.5"),
        (Box(0, 9, (1,)), {"obs": lambda x: None}, "is a NoneType"),
        (Box(0, 9, (1,)), {"reward": lambda x: np.ones(2)}, r"reward must be one number; got shape \(2,\)"),
        (Box(0, 9, (1,)), {"reward": lambda x: None}, "got None"),
    ],
)
def test_an_environment_that_breaks_its_spaces_is_an_error(space, changes, message):
    def build():
        env = Altered(Counter(), **changes)
        env.observation_space = space
        return env

    with pytest.raises(UsageError, match=message):
        run(make(build))


def test_seeds_repeat_and_share_no_stream():
    env = make("CartPole-v1")
    np.testing.assert_equal(run(env, seed=np.int64(3)), run(env, seed=3))
    firsts = [run(env, 1, seed, n=4)[0][1] for seed in range(4)]
    assert len(np.unique(np.concatenate(firsts)[:, 0])) == 16


def test_every_copy_is_closed():
    built = []
    run(make(lambda: built.append(Counter()) or built[-1]))
    assert [env.closed for env in built] == [True] * 3


def test_a_function_must_build_a_new_environment():
    shared = Counter()
    with pytest.raises(UsageError, match="a new environment each time"):
        make(lambda: shared).open(2, 0)


@pytest.mark.parametrize("where", ["obs", "info", "method"])
def test_masks_are_found_and_an_empty_final_one_becomes_all_legal(where):
    env = make(Masked, where=where)
    steps = run(env, 3)
    assert env.spaces.masked and set(env.spaces.obs) == {"observation", "action_mask"}
    assert [outcome.next_obs["action_mask"][0].tolist() for outcome, _ in steps] == [[0, 1, 0], [0, 0, 1], [1, 1, 1]]
    assert steps[-1][1]["action_mask"].tolist() == [[1, 0, 0]] * 2
    assert make(Masked, where=where, action_mask=False).spaces.masked == (where == "obs")


@pytest.mark.parametrize("where", ["obs", "info", "method"])
def test_bad_masks_are_refused(where):
    with pytest.raises(UsageError, match="have 3 options"):
        make(Masked, where=where, size=4)
    with pytest.raises(UsageError, match="allows no action in copy 0, after 2 steps"):
        run(make(Masked, where=where, empty_at=2))


def test_a_dict_observation_gains_the_mask():
    def build():
        space = Dict(t=Box(0, np.inf, (1,)))
        return gymnasium.wrappers.TransformObservation(Masked("method"), lambda x: {"t": x}, space)

    assert set(run(make(build))[0][1]) == {"t", "action_mask"}


def resume(env, before, after=30):
    """Whether a restore was exact, and the steps that follow with and without it."""
    with env.open(2, 5) as first, env.open(2, 5) as second:
        rollout(env, first, 2, before)
        snapshot = first.snapshot()
        assert all(x.dtype.kind in "biuf" for x in snapshot.values())
        exact = second.restore(snapshot)
        return exact, *([s.obs, rollout(env, s, 2, after, seed=1), s.snapshot()] for s in (first, second))


@pytest.mark.parametrize(
    ("name", "before"),
    [
        *(("CartPole-v1", before) for before in (0, 3, 300)),
        *((name, 45) for name in ("Pendulum-v1", "Acrobot-v1", "FrozenLake-v1", "Taxi-v4", "Ant-v5", "Humanoid-v5")),
        ("Pendulum-v1", 40),
    ],
)
def test_a_restored_stepper_continues_bitwise(name, before):
    exact, original, restored = resume(make(name, max_episode_steps=20), before)
    assert exact
    np.testing.assert_equal(restored, original)


def test_nested_spaces_are_restored():
    rng = np.random.default_rng(2)
    for _ in range(10):
        exact, original, restored = resume(make(functools.partial(Strict, random_space(rng), random_space(rng))), 7, 4)
        assert exact
        np.testing.assert_equal(restored, original)


@pytest.mark.parametrize("noisy", ["obs", "reward"])
def test_hidden_randomness_is_noticed_and_new_episodes_start(noisy):
    rng = np.random.default_rng(0)
    exact, _, restored = resume(make(lambda: Altered(Counter(9), **{noisy: lambda x: x + rng.random() / 2})), 4)
    assert not exact and (restored[0] < 1).all()


def test_an_overlong_episode_is_dropped_and_restarts_with_fresh_randomness(monkeypatch):
    monkeypatch.setattr(replicated, "MAX_REPLAY", 10)
    env = make("Pendulum-v1")
    exact, _, restored = resume(env, 11)
    with env.open(2, 5) as stepper:
        assert not exact and not np.isin(restored[0], stepper.obs).any()
        rollout(env, stepper, 2, 512)
        assert not stepper._log
        rollout(env, stepper, 2, 90)
        assert stepper.snapshot()["rewards"].shape == (2, 2)


def test_gymnasiums_checks_see_the_first_step_and_every_other_wrapper_sees_all():
    class Counting(gymnasium.wrappers.OrderEnforcing):
        def step(self, action):
            seen.append(action)
            return super().step(action)

    def build():
        checked = gymnasium.wrappers.PassiveEnvChecker(Altered(Counter(), flag=int))
        return gymnasium.wrappers.OrderEnforcing(Counting(checked))

    seen = []
    with pytest.warns(UserWarning, match="Expects `terminated` signal to be a boolean"):
        steps = run(make(build))
    assert len(seen) == 2 * len(steps)
    np.testing.assert_equal(steps, run(make(Counter)))
