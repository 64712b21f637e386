"""The numbers in an episode's last `info` reach the metrics and the evaluation."""

import functools
import itertools
import json

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList

import jaxrl as rl
from jaxrl.cli.main import main
from tests.training.support import QUIET, Clock, GymClock, Idle, Zero

ODD = {"text": "won", "array": np.ones(3), "none": None, "nan": np.nan, "nest": {"text": "x"}}


class Reporting(GymClock):
    """An episode of 2 steps succeeds and has a bonus. One of 4 has neither."""

    def step(self, action):
        *result, _ = super().step(action)
        info = {"is_success": np.bool_(self.t == 2), "t": self.t, **ODD}
        return *result, info | ({"bonus": np.float32(0.5)} if self.t == self.length == 2 else {})


class CompiledReporting(Clock):
    def step(self, t, action, key):
        t, obs, reward, _ = super().step(t, action, key)
        return t, obs, reward, t == 3, False, {"t": t, "late": jnp.where(t == 3, jnp.nan, 1.0), "flag": True, **ODD}


@functools.cache
def agent(num_envs=2):
    spaces = Clock().spaces
    return rl.Agent(spaces=spaces, networks=[], actor=Zero(spaces), learner=Idle(), num_envs=num_envs)


def reported(row):
    return {name.removeprefix("info/"): x for name, x in row.items() if name.startswith("info/")}


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environment(mode, as_list):
    vector = SyncVectorEnv([functools.partial(Reporting, n) for n in (2, 4)], autoreset_mode=mode)
    env = rl.make(vector, wrappers=[DictInfoToList] * as_list)
    run = rl.train(agent(), env, steps=10, log_every=10, **QUIET)  # Two short episodes and a long one.
    assert reported(run.metrics[0]) == pytest.approx({"is_success": 2 / 3, "t": 8 / 3, "bonus": 0.5})
    assert rl.evaluate(run.policy, env, episodes=6).info == {"is_success": 0.5, "t": 3, "bonus": 0.5}


@pytest.mark.parametrize("same_thread", [False, True])
def test_copies_of_one_environment(same_thread):
    lengths = itertools.cycle([2, 4])
    env = rl.make(lambda: Reporting(next(lengths)), same_thread=same_thread)
    run = rl.train(agent(), env, steps=16, log_every=8, **QUIET)
    for row in run.metrics:
        assert reported(row) == pytest.approx({"is_success": 2 / 3, "t": 8 / 3, "bonus": 0.5})
    assert rl.evaluate(run.policy, env, episodes=10).info == {"is_success": 0.5, "t": 3, "bonus": 0.5}


def test_a_compiled_environment_in_a_run_and_in_a_sweep():
    env = rl.make(CompiledReporting())
    runs = rl.sweep(agent, env, steps=12, log_every=12, seeds=1, **QUIET)
    for run in (rl.train(agent(), env, steps=12, log_every=12, eval_every=12, **QUIET), runs[0]):
        assert reported(run.metrics[0]) == run.evaluations[0]["info"] == {"t": 3, "flag": 1}


@pytest.mark.slow
def test_the_commands_with_workers(tmp_path, capsys):
    flags = "--env-arg length=2 --workers 1 --steps 8 --num-envs 1 --horizon 8 --hidden 4 --eval-every 0"
    assert main(["train", "a2c", "tests.training.test_info:Reporting", *flags.split(), "--out", str(tmp_path)]) == 0
    expected = {"is_success": 1, "t": 2, "bonus": 0.5}
    assert reported(rl.load(tmp_path).metrics[0]) == expected
    assert main(["eval", str(tmp_path), "--episodes", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["info"] == expected


@pytest.mark.parametrize("info", [None, [1], {1: 2**2000, "z": 1j}, {"visits": {(0, 0): 1}}])
def test_an_info_with_no_numbers_is_passed_over(info):
    class Strange(gymnasium.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], info

    with rl.make(GymClock, length=1, wrappers=[Strange]).open(1, 0) as stepper:
        stepper.step(np.zeros((1, 1)))
        assert stepper.infos == [{}]


def test_a_learners_metric_never_takes_the_name_of_ours():
    class Namesake(rl.Learner):
        def update(self, train_state, batch, key):
            return train_state, rl.Aux({"return": jnp.array(-7.0), "step": jnp.array(-8.0)})

    mine = rl.Agent(spaces=agent().spaces, networks=[], actor=agent().actor, learner=Namesake())
    (row,) = rl.train(mine, Clock(time_limit=3), steps=3, log_every=3, **QUIET).metrics
    assert (row["step"], row["return"], row["learner/step"], row["learner/return"]) == (3, 3, -8, -7)


def policy():
    return rl.Policy(agent(), {}, {}, jnp.array(0))


class Errand(GymClock):
    """Only an episode of length 2 ends, with success. A `quiet` one reports nothing until then."""

    def __init__(self, length, quiet=False):
        super().__init__(length)
        self.quiet = quiet

    def step(self, action):
        *result, _ = super().step(action)
        won = self.t == self.length == 2
        return *result, ({} if self.quiet and not won else {"is_success": won, "t": self.t})


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize(("quiet", "others"), [(False, {"t": (2 + 3 * 5) / 4}), (True, {})])
def test_an_episode_that_the_cap_stops_has_not_succeeded(mode, quiet, others):
    lengths = itertools.cycle([2, 99, 99, 99])
    build = [lambda: Errand(next(lengths), quiet)] * 4
    env = SyncVectorEnv(build, autoreset_mode=mode) if mode else build[0]
    result = rl.evaluate(policy(), env, episodes=12 if mode else 4, max_steps=5)
    assert result.capped.mean() == 0.75 and result.info == {"is_success": 0.25, **others}


def test_an_episode_that_a_time_limit_cuts_off_has_not_succeeded():
    lengths = itertools.cycle([2, 99])
    env = rl.make(lambda: Errand(next(lengths), quiet=True), max_episode_steps=4)
    run = rl.train(agent(), env, steps=8, log_every=8, **QUIET)
    assert reported(run.metrics[0]) == pytest.approx({"is_success": 2 / 3, "t": 2})
    assert rl.evaluate(run.policy, env, episodes=10).info == {"is_success": 0.5, "t": 2}


def test_a_compiled_episode_that_is_cut_off_has_not_succeeded():
    class Slow(Clock):
        def step(self, t, action, key):
            t, obs, reward, _ = super().step(t, action, key)
            return t, obs, reward, False, False, {"is_success": jnp.where(t == 2, 1.0, jnp.nan), "at": {"t": t}}

    env = Slow(time_limit=3)
    assert reported(rl.train(agent(), env, steps=6, log_every=6, **QUIET).metrics[0]) == {"is_success": 0, "at/t": 3}
    assert rl.evaluate(policy(), env, episodes=1, max_steps=2).info == {"is_success": 1, "at/t": 2}
    assert rl.evaluate(policy(), env, episodes=1).info == {"is_success": 0, "at/t": 3}


def test_a_games_score_is_reported_under_wrappers_that_clip_and_end_each_life():
    class ByLife(gymnasium.Wrapper):
        over = True

        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=seed) if self.over or seed is not None else (self.obs, {})

        def step(self, action):
            self.obs, reward, self.over, truncated, info = self.env.step(action)
            return self.obs, reward / 2, self.unwrapped.t % 2 == 0, truncated, info

    env = rl.make(GymClock, length=6, wrappers=[gymnasium.wrappers.RecordEpisodeStatistics, ByLife])
    result = rl.evaluate(policy(), env, episodes=30)
    assert (result.mean_return, result.info["episode/r"], result.info["episode/l"]) == (1, 6, 6)
