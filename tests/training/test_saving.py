"""Whatever ends a run, its last good state is saved first."""

import errno
import fcntl
import functools
import os
import shutil
import signal
import threading
import time

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.cli.main import main
from jaxrl.envs.gym import hosted
from jaxrl.errors import warn_once
from jaxrl.training import saving
from jaxrl.training.devices import Devices
from tests.envs.support import Counter
from tests.training.support import QUIET, ROOT, Clock, GymClock, Idle, Zero, launch


class Summing(rl.Learner):
    def init(self, train_state, batch):
        return train_state.with_new_slot("sum", jnp.zeros(()))

    def update(self, train_state, batch, key):
        return train_state.with_slot("sum", train_state.slots["sum"] + batch.reward.sum()), rl.Aux({})


SPACES = Clock().spaces
AGENT = rl.Agent(spaces=SPACES, networks=[], actor=Zero(SPACES), learner=Summing())
ENV = rl.make(Clock(time_limit=9))


def saved(folder):
    run = rl.load(folder, AGENT)
    assert run.state.slots["sum"] == run.steps
    return run


class Breaking(GymClock):
    def __init__(self, error=None):
        super().__init__(9)
        self.error = error

    def step(self, action):
        if self.t == 5:
            raise self.error or OSError("the sensor is unplugged")
        return super().step(action)


def test_a_failed_evaluation_leaves_the_metrics_and_the_state_and_is_taken_on_resuming(tmp_path):
    options = {"steps": 20, "log_every": 10, "out": tmp_path, **QUIET}
    with pytest.raises(OSError, match="unplugged"):
        rl.train(AGENT, ENV, eval_env=Breaking, **options)
    assert [row["step"] for row in saved(tmp_path).metrics] == [10, 20]
    assert [(row["step"], row["mean_return"]) for row in rl.train(AGENT, ENV, **options).evaluations] == [(20, 9)]


def test_an_evaluation_that_finds_nan_leaves_the_metrics_and_the_state(tmp_path):
    eval_env = Clock(time_limit=9, bad="reward", bad_at=4)
    for _ in range(2):
        with pytest.raises(rl.NonFiniteError, match="evaluation at step 10;"):
            rl.train(AGENT, ENV, steps=20, log_every=5, eval_every=10, eval_env=eval_env, out=tmp_path, **QUIET)
        assert saved(tmp_path).steps == saved(tmp_path).metrics[-1]["step"] == 10


@pytest.mark.parametrize("error", [ZeroDivisionError, StopIteration, SystemExit, KeyboardInterrupt])
def test_a_callback_that_raises(error, tmp_path):
    def callback(row):
        raise error

    with pytest.raises(error):
        rl.train(AGENT, ENV, steps=20, log_every=7, callback=callback, out=tmp_path, **QUIET)
    assert saved(tmp_path).steps == 7


@pytest.mark.parametrize("env", [Clock(bad="reward"), functools.partial(GymClock, bad="reward")])
def test_a_nan_saves_the_backup_from_before_its_chunk(env, tmp_path, monkeypatch):
    monkeypatch.setattr(saving, "_BACKUP_SHARE", np.inf)
    with pytest.raises(rl.NonFiniteError, match="the reward at step 100;"):
        rl.train(AGENT, env, steps=200, log_every=7, out=tmp_path, **QUIET)
    assert saved(tmp_path).steps in (98, 99)


def test_an_environment_that_allows_one_instance_is_refused_before_training(tmp_path):
    class Lonely(GymClock):
        live = False

        def __init__(self):
            if Lonely.live:
                raise RuntimeError("the port is taken")
            super().__init__(3)
            Lonely.live = True

        def close(self):
            Lonely.live = False

    with pytest.raises(RuntimeError, match=r"(?s)the port is taken.*before training.*eval_every=0"):
        rl.train(AGENT, Lonely, steps=20, out=tmp_path, callback=pytest.fail, **QUIET)
    assert rl.train(AGENT, Lonely, steps=20, out=tmp_path, eval_every=0, **QUIET).steps == saved(tmp_path).steps == 20


def test_a_state_that_cannot_be_saved_is_refused_before_training(tmp_path, monkeypatch):
    class Exotic(Idle):
        def init(self, train_state, batch):
            return train_state.with_new_slot("nibble", jnp.zeros(2, jnp.int4))

    options = {"steps": 20, "out": tmp_path, "callback": pytest.fail, **QUIET}
    with pytest.raises(rl.UsageError, match=r"Cannot save .*nibble"):
        rl.train(rl.Agent(spaces=SPACES, networks=[], actor=AGENT.actor, learner=Exotic()), ENV, **options)
    usage = shutil.disk_usage(tmp_path)._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(rl.UsageError, match="has 10 bytes free"):
        rl.train(AGENT, ENV, **options)


def test_a_folder_takes_other_settings_until_something_is_saved(tmp_path):
    options = {"steps": 4, "out": tmp_path, "eval_every": 0, **QUIET}
    with pytest.raises(rl.NonFiniteError):
        rl.train(AGENT, rl.make(GymClock, bad="reward", bad_at=1), **options)
    rl.train(AGENT, rl.make(GymClock, length=2), **options)
    assert saved(tmp_path).steps == 4 and not (tmp_path / "diverged.txt").exists()
    with pytest.raises(rl.UsageError, match="Resume with the same settings"):
        rl.train(AGENT, rl.make(GymClock, length=3), **options)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks(number, tmp_path, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    warn_once.cache_clear()
    monkeypatch.setattr(fcntl, "flock", refuse)
    for steps in (4, 8):
        assert rl.train(AGENT, ENV, steps=steps, out=tmp_path, **QUIET).steps == saved(tmp_path).steps == steps
    assert caplog.text.count("has no locks") == 1


def test_an_environments_oserror_keeps_its_traceback_in_a_command(tmp_path):
    flags = "--steps 16 --num-envs 1 --horizon 2 --hidden 4 --eval-every 0"
    with pytest.raises(OSError, match="unplugged"):
        main(["train", "a2c", "tests.training.test_saving:Breaking", *flags.split(), "--out", str(tmp_path)])
    assert rl.load(tmp_path).steps == 4


@functools.cache
def fragile(method, **way):
    """Its class is local, so that a worker need not import this file, and with it JAX."""

    class Fragile(gymnasium.Wrapper):
        """Its `method` raises once a copy has taken 18 steps, which neither a trial nor an evaluation does."""

        def __init__(self, env, method):
            super().__init__(env)
            self.method, self.steps = method, 0

        def check(self, method):
            if self.steps >= 18 and method in self.method:
                raise (ZeroDivisionError if self.method.startswith(method) else ConnectionError)(method)

        def step(self, action):
            self.steps += 1
            self.check("step")
            return self.env.step(action)

        def reset(self, **options):
            self.check("reset")
            return self.env.reset(**options)

        def close(self):
            self.check("close")

    actions = GymClock.action_space
    return rl.make(lambda: Fragile(Counter(9, action_space=actions), method), **way)


def swept(agent, env, **options):
    return rl.sweep(lambda: agent, env, seeds=1, **options)


@pytest.mark.parametrize(
    ("call", "method", "way", "steps"),
    [
        *((call, "step", {}, 17) for call in (rl.train, swept)),
        *((call, "reset", {"same_thread": True}, 17) for call in (rl.train, swept)),
        *((call, "close", {"same_thread": True}, 20) for call in (rl.train, swept)),
        pytest.param(rl.train, "close", {"workers": 1}, 20, marks=pytest.mark.slow),
        pytest.param(swept, "close", {"workers": 1}, 20, marks=pytest.mark.exhaustive),
        *(pytest.param(call, "reset", {"workers": 1}, 17, marks=pytest.mark.exhaustive) for call in (rl.train, swept)),
    ],
)
def test_what_an_environment_raises_comes_as_itself_after_a_save(call, method, way, steps, tmp_path):
    with pytest.raises(ZeroDivisionError):
        call(AGENT, fragile(method, **way), steps=20, eval_episodes=1, out=tmp_path, **QUIET)
    assert saved(next(tmp_path.rglob("run.json")).parent).steps == steps


def test_a_run_that_always_raises_does_not_hold_up_the_rest_of_a_sweep(tmp_path):
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            rl.sweep(lambda: AGENT, fragile("step"), steps=20, seeds=2, out=tmp_path, **QUIET)
    assert saved(tmp_path / "seed=1").steps == 17


def test_a_second_ctrl_c_interrupts_a_step_that_polls_and_saves_the_last_rollout(tmp_path, monkeypatch):
    class Polling(gymnasium.Wrapper):
        steps = 0

        def step(self, action):
            self.steps += 1
            for _ in range(2 * (self.steps == 18)):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                time.sleep(0.2)
            while self.steps == 18:
                time.sleep(0.001)
            return self.env.step(action)

    monkeypatch.setattr(hosted, "_PATIENCE_SECONDS", 0.5)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as raised:
            rl.train(AGENT, lambda: Polling(GymClock(9)), steps=20, out=tmp_path, eval_every=0, **QUIET)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert raised.type is KeyboardInterrupt and saved(tmp_path).steps == 17


@pytest.mark.parametrize("call", [rl.train, swept])
@pytest.mark.parametrize("env", [pytest.param(ENV, marks=pytest.mark.slow), functools.partial(GymClock, 2)])
def test_without_jit_a_learner_sees_numbers_and_the_run_resumes(call, env, tmp_path):
    seen = []

    class Peeking(Idle):
        def update(self, train_state, batch, key):
            if not isinstance(batch.reward, jax.core.Tracer):
                seen.append(batch.obs.item())
            return super().update(train_state, batch, key)

    agent = rl.Agent(spaces=SPACES, networks=[], actor=AGENT.actor, learner=Peeking())
    with jax.disable_jit():
        for steps in (1, 2):
            call(agent, env, steps=steps, out=tmp_path, eval_episodes=1, eval_max_steps=2, **QUIET)
    assert seen == [0, 1]


def test_an_environments_error_is_not_taken_for_a_lost_host():
    devices = Devices(None)
    devices.hosts = 2
    assert devices.is_lost(ValueError("Gloo all-reduce failed"))
    assert not devices.is_lost(ValueError("The coordinates are out of range"))


def test_tensorboard_needs_a_folder():
    with pytest.raises(rl.UsageError, match="tensorboard needs a folder"):
        rl.train(AGENT, ENV, steps=1, tensorboard=True)


class Hanging(Counter):
    def __init__(self):
        super().__init__(length=None)

    def step(self, action):
        if self.t == 50:
            print("hanging", flush=True)
            time.sleep(600)
        return super().step(action)


@pytest.mark.parametrize(
    ("number", "way"),
    [
        pytest.param(number, way, marks=pytest.mark.slow if number == usual else pytest.mark.exhaustive)
        for way, usual in {
            "--same-thread": signal.SIGINT,
            "--no-same-thread": signal.SIGINT,
            "--workers=1": signal.SIGTERM,
        }.items()
        for number in (signal.SIGINT, signal.SIGTERM)
    ],
)
def test_a_second_signal_saves_and_ends_a_run_whose_environment_hangs(number, way, tmp_path):
    flags = f"--steps 100 --num-envs 1 --horizon 4 --hidden 4 --eval-every 0 --no-progress {way} --out {tmp_path}"
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # A child would inherit its being ignored.
    with launch("train", "a2c", f"{__name__}:Hanging", *flags.split(), cwd=ROOT) as process:
        signal.signal(signal.SIGINT, previous)
        try:
            assert process.stdout.readline() == "hanging\n"
            process.send_signal(number)
            assert any("A second signal ends the run" in line for line in process.stderr)
            process.send_signal(number)
            assert process.wait(30) == (130 if number == signal.SIGINT else -number)
        finally:
            process.kill()
    assert rl.load(tmp_path).steps in (range(4, 49) if way == "--no-same-thread" else [48])


@pytest.mark.slow
def test_a_closed_stderr_does_not_end_a_run(tmp_path):
    with launch("train", "a2c", "jaxrl/CartPole-v1", "--steps", 4000, "--hidden", 4, "--out", tmp_path) as process:
        process.stderr.close()
        assert "Mean return" in process.stdout.read()
    assert process.returncode == 0
    assert rl.load(tmp_path).steps >= 4000
