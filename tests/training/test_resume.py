import dataclasses
import json
import random
import shutil
import signal
import time
from pathlib import Path

import gymnasium
import haiku as hk
import numpy as np
import optax
import pytest

import jaxrl as rl
from jaxrl.runs import checkpoint
from jaxrl.runs.description import Description
from jaxrl.runs.folder import RunWriter
from jaxrl.runs.writing import open_writer
from tests.training.support import QUIET, SMALL_PPO, GymClock, Idle, Zero, assert_identical, launch, pair, storing

FIXTURE = Path(__file__).parents[1] / "runs/format_1"


def without_timing(rows):
    return [{name: x for name, x in row.items() if name != "steps_per_second"} for row in rows]


@pytest.mark.parametrize(
    ("name", "env_id", "half"),
    [
        ("sac", "jaxrl/Pendulum-v1", 70),
        ("ppo", "CartPole-v1", 160),
        pytest.param("sac", "Hopper-v5", 70, marks=pytest.mark.exhaustive),
    ],
)
def test_a_resumed_run_equals_one_never_stopped(name, env_id, half, tmp_path):
    agent, env = pair(name, env_id)
    options = {"log_every": half, "eval_every": 0, **QUIET}
    whole = rl.train(agent, env, steps=2 * half, **options)
    rl.train(agent, env, steps=half, out=tmp_path, **options)
    resumed = rl.train(agent, env, steps=2 * half, out=tmp_path, **options)
    assert_identical(whole.state, resumed.state)
    assert_identical(whole.state, rl.load(tmp_path).state)
    assert without_timing(rl.load(tmp_path).metrics) == without_timing(whole.metrics)


def test_mujoco_goes_on_from_the_middle_of_an_episode(tmp_path):
    env, learner = rl.make("Hopper-v5", max_episode_steps=9), rl.Replay(Idle(), capacity=24, batch_size=1)
    agent = rl.Agent(spaces=env.spaces, networks=[], actor=Zero(env.spaces), learner=learner)
    for steps in (13, 24):
        resumed = rl.train(agent, env, steps=steps, out=tmp_path, eval_every=0, **QUIET)
    assert_identical(resumed.state, rl.train(agent, env, steps=24, **QUIET).state)


def test_an_environment_that_cannot_be_restored_says_so_and_starts_new_episodes(tmp_path, caplog):
    env = rl.make(gymnasium.vector.SyncVectorEnv([lambda: GymClock(8)], autoreset_mode="SameStep"))
    agent = storing()
    rl.train(agent, env, steps=5, out=tmp_path, **QUIET)
    run = rl.train(agent, env, steps=13, out=tmp_path, **QUIET)
    assert "cannot be restored exactly" in caplog.text
    assert run.state.slots["replay"]["ring"].data.obs[:13, 0].tolist() == [*range(5), *range(8)]
    assert run.metrics[-1]["return"] == 8


def test_a_finished_run_is_left_alone_and_a_changed_one_is_refused(tmp_path):
    agent, env = pair("ppo", "jaxrl/CartPole-v1")
    first = rl.train(agent, env, steps=64, out=tmp_path, **QUIET)
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert_identical(rl.train(agent, env, steps=64, out=tmp_path, **QUIET).state, first.state)
    with pytest.raises(rl.UsageError, match=r"gamma=0.99, but now it is 0.9\b"):
        rl.train(rl.agents.ppo(env, **SMALL_PPO, gamma=0.9), env, steps=128, out=tmp_path)
    with pytest.raises(rl.UsageError, match="seed=0, but now it is 1"):
        rl.train(agent, env, steps=128, seed=1, out=tmp_path)
    with pytest.raises(rl.UsageError, match="max_episode_steps"):
        rl.train(agent, rl.make("jaxrl/CartPole-v1", max_episode_steps=9), steps=128, out=tmp_path)
    settings = json.loads((tmp_path / "run.json").read_text())["settings"]
    with RunWriter(tmp_path, settings), pytest.raises(rl.UsageError, match="Another run is writing"):
        rl.train(agent, env, steps=128, out=tmp_path)
    assert files == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_a_damaged_checkpoint_and_a_full_disk_each_lose_one_interval(tmp_path, monkeypatch, caplog):
    agent, env = pair("ppo", "jaxrl/CartPole-v1")
    options = {"out": tmp_path, "checkpoint_every": 32, **QUIET}
    rl.train(agent, env, steps=96, **options)
    newest = max((tmp_path / "checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[:-1])
    assert rl.load(tmp_path).steps == 64
    assert newest.name in caplog.text

    def no_space(array):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(checkpoint, "_blocks", no_space)
        rl.train(agent, env, steps=160, **options)
    run = rl.train(agent, env, steps=160, **options)
    assert_identical(run.state, rl.train(agent, env, steps=160, **QUIET).state)
    assert [row["step"] for row in rl.load(tmp_path).metrics] == [32, 64, 96, 128, 160]


@pytest.mark.parametrize("notebook", [False, True])
def test_ctrl_c_saves_and_then_interrupts_or_in_a_notebook_returns(notebook, tmp_path, monkeypatch):
    agent, env = pair("ppo", "jaxrl/CartPole-v1")
    if notebook:
        monkeypatch.setattr("jaxrl.training.signals.in_notebook", lambda: True)

    def press(row):
        if row["step"] == 64:
            signal.raise_signal(signal.SIGINT)

    previous, outcome = signal.signal(signal.SIGINT, signal.default_int_handler), None
    try:
        outcome = rl.train(agent, env, steps=640, out=tmp_path, callback=press, **QUIET).steps
    except KeyboardInterrupt:
        outcome = "interrupted"
    finally:
        assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    assert outcome == (64 if notebook else "interrupted")
    assert rl.load(tmp_path).steps == 64


@pytest.mark.parametrize(
    "kills", [pytest.param(1, marks=pytest.mark.slow), pytest.param(3, marks=pytest.mark.exhaustive)]
)
def test_a_run_killed_at_random_points_ends_with_the_same_params(kills, tmp_path):
    def command(out):
        flags = "--hidden 8 --batch-size 8 --capacity 500 --warmup 10 --decay-steps 9000 --n-step 2 --eval-every 0"
        return launch(
            *f"train sac jaxrl/Pendulum-v1 --steps 6000 --checkpoint-every 20 --no-tensorboard {flags}".split(),
            *("--out", tmp_path / out),
        )

    def newest():
        return max((int(path.name[5:17]) for path in tmp_path.glob("killed/checkpoints/step-*s")), default=0)

    rng = random.Random(0)
    for number in (signal.SIGKILL, signal.SIGTERM, *[signal.SIGKILL] * (kills - 1)):
        target = newest() + rng.randrange(20, 500)
        with command("killed") as process:
            while newest() < target and process.poll() is None:
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.02))
            process.send_signal(number)
            errors = process.communicate(timeout=60)[1]
        assert process.returncode == -number, errors
        assert (f"Stopped at step {newest():,}" in errors) == (number == signal.SIGTERM)
    for out in ("killed", "whole"):
        with command(out) as process:
            errors = process.communicate(timeout=120)[1]
        assert process.returncode == 0, errors
    killed, whole = rl.load(tmp_path / "killed"), rl.load(tmp_path / "whole")
    assert_identical(killed.state, whole.state)
    assert [row["step"] for row in killed.metrics] == list(range(600, 6001, 600))


def test_load_asks_for_the_agent_only_where_the_folder_cannot_rebuild_it(tmp_path):
    env, obs = rl.make("jaxrl/CartPole-v1"), np.ones((5, 4)) * np.arange(-2, 3)[:, None]
    agent = rl.agents.a2c(env, critic=lambda obs: hk.Linear(1)(obs)[:, 0], optimizer=optax.sgd(0.1), hidden=(4,))
    run = rl.train(agent, env, steps=1, out=tmp_path, eval_every=0, **QUIET)
    with pytest.raises(rl.UsageError, match=r"your own critic.*rl\.load\(.*, agent\)"):
        rl.load(tmp_path)
    np.testing.assert_array_equal(rl.load(tmp_path, agent).policy(obs), run.policy(obs))
    with pytest.raises(rl.UsageError, match="activation='tanh', but now it is 'relu'"):
        rl.load(
            tmp_path, rl.agents.a2c(env, critic=lambda obs: hk.Linear(1)(obs)[:, 0], hidden=(4,), activation="relu")
        )
    with pytest.raises(rl.UsageError, match=r"critic/linear/b.*float32\[1\].*float32\[5\]"):
        rl.load(tmp_path, rl.agents.a2c(env, critic=lambda obs: hk.Linear(5)(obs)[:, 0], hidden=(4,)))
    with pytest.raises(rl.UsageError, match=r"This agent has changed.*delete .*agent\.json"):
        rl.load(tmp_path, rl.agents.a2c(env, critic=lambda obs: hk.Linear(1)(-obs)[:, 0], hidden=(4,)))


def test_a_run_of_format_1_opens_whole_and_resumes(tmp_path):
    out = shutil.copytree(FIXTURE / "run", tmp_path / "run")
    expected = json.loads((FIXTURE / "actions.json").read_text())
    run = rl.load(out)
    np.testing.assert_allclose(run.policy(np.array(expected["obs"])), expected["actions"], atol=1e-5)
    assert int(run.state.slots["replay"]["ring"].size) == run.steps == 40
    assert rl.load(out, best=True).steps == 40
    recorded = {"learning_rate": 3e-4, "tau": 0.005, "alpha": 1.0, "layer_norm": False}
    agent, env = pair("sac", "jaxrl/Pendulum-v1", **recorded)
    resumed = rl.train(agent, env, steps=45, out=out, **QUIET)
    assert_identical(resumed.state.slots["replay"]["ring"].data[:40], run.state.slots["replay"]["ring"].data[:40])
    assert resumed.steps == 45


@pytest.mark.parametrize("change", ["overlap", "keywords.replaced", "keywords.recipe"])
def test_what_a_folder_records_only_if_present_cannot_be_added(change, tmp_path):
    @rl.recipe(extends=rl.agents.a2c)
    def a2c(env, **settings):
        return rl.agents.a2c(env, **settings)

    env = rl.make("jaxrl/CartPole-v1")
    agent = rl.agents.a2c(env, hidden=(2,))
    with open_writer(tmp_path, Description.of(agent, env)) as writer:
        writer.save(8, {}, {})
    before = (tmp_path / "run.json").read_bytes()
    others = {"keywords.replaced": dataclasses.replace(agent, horizon=3), "keywords.recipe": a2c(env, hidden=(2,))}
    agent = others.get(change, agent)
    with pytest.raises(rl.UsageError, match=f"began without {change}"):
        open_writer(tmp_path, Description.of(agent, env, overlap=change == "overlap"))
    assert (tmp_path / "run.json").read_bytes() == before


def test_a_run_is_not_loaded_into_an_agent_with_other_action_bounds(tmp_path):
    env = rl.make("Pendulum-v1")
    open_writer(tmp_path, Description.of(rl.agents.a2c(env), env, 0)).close()
    wider = rl.make("Pendulum-v1", wrappers=["gymnasium.wrappers:RescaleAction(min_action=-9, max_action=9)"])
    with pytest.raises(rl.UsageError, match=r"action\.low=-2\.0, but now it is -9\.0"):
        rl.load(tmp_path, rl.agents.a2c(wider))
