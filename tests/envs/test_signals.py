"""Named entries of each step's `info` reach the batch, the metrics and the evaluation."""

import functools
import json

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList

import jaxrl as rl
from jaxrl.cli.main import main
from tests.envs.teams.support import first_rollout, keeper
from tests.training.support import QUIET, Clock

NAMES = "cost", "at/odd"


class Hazard(gymnasium.Env):
    """Step `t` of an episode costs `t`. Its second step has the `fault`, if any."""

    observation_space, action_space = Box(0, np.inf, (1,)), Box(-1, 1, (1,))

    def __init__(self, length=3, fault=None):
        self.length, self.fault = length, fault

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {"cost": 99.0, "at": {"odd": True}}

    def step(self, action):
        self.t += 1
        info = {"cost": float(self.t), "at": {"odd": self.t % 2 == 1}, "t": self.t}
        if self.t == 2 and self.fault:
            info = {"missing": {"t": 2}, "nan": info | {"cost": np.nan}, "array": {"cost": np.ones(2)}}[self.fault]
        return np.full(1, self.t, np.float32), 1.0, self.t == self.length, False, info


class CompiledHazard(Clock):
    def __init__(self, scale=1.0):
        super().__init__()
        self.scale = scale

    def step(self, t, action, key):
        t, obs, reward, _ = super().step(t, action, key)
        cost = jnp.where(t == 2, 2 * self.scale, t)
        return t, obs, reward, t == 3, False, {"cost": cost, "at": {"odd": t % 2 == 1}, "t": t}


def vector(mode, lengths=(3, 3), **keywords):
    return SyncVectorEnv([functools.partial(Hazard, n, **keywords) for n in lengths], autoreset_mode=mode)


KINDS = {
    "called back": lambda **options: rl.make(Hazard, **options),
    "from Python": lambda **options: rl.make(Hazard, same_thread=True, **options),
    "compiled": lambda **options: rl.make(CompiledHazard(), **options),
} | {mode.name: lambda mode=mode, **options: rl.make(vector(mode), **options) for mode in AutoresetMode}


@pytest.mark.parametrize("repeat", [1, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_they_reach_the_batch_the_metrics_and_the_evaluation(kind, repeat):
    env = KINDS[kind](signals=NAMES, action_repeat=repeat)
    run, batch = first_rollout(env, 7, num_envs=2)
    real = np.asarray(batch.mask)[:, 1]
    for name, episode in zip(NAMES, {1: ([1, 2, 3], [1, 0, 1]), 2: ([3, 3], [1, 1])}[repeat], strict=True):
        assert batch.extras[name].dtype == np.float32 and not batch.extras[name][~real].any()
        assert batch.extras[name][real, 1].tolist() == (4 * episode)[: real.sum()]
    reported = {name: x for name, x in run.metrics[-1].items() if name.startswith(("signals/", "info/"))}
    assert reported == {"signals/cost": 6, "signals/at/odd": 2, "info/t": 3}
    evaluation = rl.evaluate(run.policy, env, episodes=4)
    assert (evaluation.signals, evaluation.info) == ({"cost": 6, "at/odd": 2}, {"t": 3})


@pytest.mark.parametrize(("repeat", "wrappers"), [(1, []), (2, []), (1, [DictInfoToList])])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_copies_whose_episodes_end_apart(mode, repeat, wrappers):
    env = rl.make(vector(mode, (1, 4)), signals="cost", action_repeat=repeat, wrappers=wrappers)
    assert rl.evaluate(lambda obs: 0.0, env, episodes=6).signals == {"cost": (1 + 10) / 2}


def test_a_wrapper_outside_the_repeat_may_give_one():
    class Fined(gymnasium.Wrapper):
        def step(self, action):
            *result, info = self.env.step(action)
            return *result, info | {"fine": 5}

    env = rl.make(Hazard, wrappers=[Fined], signals=("fine", "cost"), action_repeat=2)
    assert rl.evaluate(lambda obs: 0.0, env, episodes=1).signals == {"fine": 10, "cost": 6}


def test_the_environment_decides_which_are_evaluated():
    policy = rl.Policy(keeper(rl.make(Hazard, signals="cost").spaces, 1), {}, {}, jnp.zeros(()))
    assert rl.evaluate(policy, rl.make(Hazard, signals="t"), episodes=1, max_steps=2).signals == {"t": 3}
    assert "signals" not in rl.evaluate(policy, Hazard, episodes=1).as_json()


def test_a_compiled_environment_keeps_its_own_and_leaves_the_users_alone():
    env = rl.make(own := CompiledHazard(), signals="cost")
    assert own.spaces.signals == ()
    longer = rl.make(env, max_episode_steps=2, action_repeat=2)
    assert rl.evaluate(lambda obs: 0.0, longer, episodes=1).signals == {"cost": 3}
    with pytest.raises(rl.UsageError, match="to one call of make"):
        rl.make(rl.make(own, action_repeat=2), signals="cost")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: rl.make(Hazard, signals=("weight",)), "cannot be named 'weight'"),
        (lambda: rl.make(Hazard, signals=True), "signals must be names"),
        (lambda: rl.make(CompiledHazard, signals="cots"), "lacks the signal 'cots'; its numbers are: cost, at/odd, t"),
        (lambda: rl.make("jaxrl/CartPole-v1", signals="cost"), "sixth result, lacks the signal 'cost'"),
        (lambda: rl.make(Hazard, fault="missing", signals="cost"), "lacks the signal 'cost'; its numbers are: t"),
        (lambda: rl.make(Hazard, fault="missing", signals="cost", action_repeat=2), "Only some steps"),
        (lambda: rl.make(Hazard, fault="array", signals="cost"), r"one number, but it has shape \(2,\)"),
        (lambda: rl.make(vector(AutoresetMode.NEXT_STEP, fault="missing"), signals="cost"), "lacks the signal"),
        (lambda: rl.make(Hazard, fault="nan", signals="cost"), "NaN or infinite signal 'cost'"),
    ],
)
def test_what_is_refused(build, message):
    with pytest.raises(rl.UsageError, match=message):
        rl.evaluate(lambda obs: 0.0, build(), episodes=1)


def test_training_refuses_a_nan_a_clash_and_an_agent_for_other_signals():
    with pytest.raises(rl.NonFiniteError, match="the signal 'cost' at step 2"):
        first_rollout(rl.make(CompiledHazard(np.inf), signals=NAMES[::-1]), 4)
    with pytest.raises(rl.UsageError, match="records an extra named 'age'"):
        first_rollout(rl.make(Hazard, signals="age"), 1)
    with pytest.raises(rl.UsageError, match=r"built for the signals \(\)"):
        rl.train(keeper(rl.make(Hazard).spaces, 1), rl.make(Hazard, signals="cost"), steps=1, **QUIET)


def test_a_sweep_reports_them():
    env = rl.make(CompiledHazard(), signals="cost")
    (run,) = rl.sweep(lambda: keeper(env.spaces, 3), env, steps=3, eval_every=3, seeds=1, **QUIET)
    assert run.metrics[-1]["signals/cost"] == run.evaluations[-1]["signals"]["cost"] == 6


@pytest.mark.slow
@pytest.mark.parametrize("same_thread", [False, True])
def test_workers_that_overlap(same_thread):
    env = rl.make(Hazard, signals="cost", workers=2, same_thread=same_thread)
    run = rl.train(keeper(env.spaces, 1, 3), env, steps=15, log_every=15, overlap=True, **QUIET)
    assert run.state.slots["kept"].extras["cost"].tolist() == [[2, 2, 2]] and run.metrics[-1]["signals/cost"] == 6


@pytest.mark.slow
def test_a_folder_keeps_them_for_resuming_loading_and_scoring(tmp_path, capsys):
    flags = f"--num-envs 1 --horizon 2 --hidden 4 --eval-every 0 --log-every 2 --out {tmp_path}"
    train = ["train", "a2c", "tests.envs.test_signals:Hazard", *flags.split()]
    for steps in ("2", "4"):  # The first episode spans both.
        assert main([*train, "--signals", "cost,t", "--steps", steps]) == 0
    run = rl.load(tmp_path)
    assert run.agent.spaces.signals == ("cost", "t") and run.metrics[-1]["signals/cost"] == 6
    assert main(["eval", str(tmp_path), "--episodes", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["signals"] == {"cost": 6, "t": 6}
    assert main([*train, "--steps", "6"]) == 2
    assert "env.signals=['cost', 't']" in capsys.readouterr().err


@pytest.mark.suite
def test_a_pool_sums_them_over_its_repeat():
    pytest.importorskip("envpool")
    env = rl.make("envpool/HalfCheetah-v4", signals=("reward_ctrl",), max_episode_steps=5, action_repeat=2)
    steps = rl.rollout(lambda obs: np.ones(6), env, episodes=12)  # Each of its steps pays 0.1 for each motor.
    np.testing.assert_allclose(steps.extras["reward_ctrl"], [-1.2, -1.2, -0.6] * 12, rtol=1e-6)
