"""Runs, a sweep and a study of the second release load, act the same and go on."""

import json
import tarfile

import numpy as np
import pytest

import jaxrl as rl
from jaxrl.analysis.folders import by_environment, find_runs
from jaxrl.cli.main import main
from jaxrl.runs.folder import RunFolder
from tests.runs.released.later import ARCHIVE, CALLS, COMMANDS, ON, PENDULUM, STEPS, behavior, call

SLOW, EXHAUSTIVE = pytest.mark.slow, pytest.mark.exhaustive
OTHERS = ["preset", "idle_flag", "sweep/learning_rate=0.1/seed=0"]
REPEATS = {"ppo", "recurrent", "recurrent_replay", "idle_flag"}
"""Another run is brought up to date in the same way as each of these."""


@pytest.fixture
def released(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def resumes(names):
    return [pytest.param(name, marks=EXHAUSTIVE if name in REPEATS else SLOW) for name in names]


def recorded(folder):
    return RunFolder(folder).settings["keywords"]


def replay(folder):
    """The observations, actions and rewards in the newest checkpoint's replay."""
    arrays, fields = (saved := RunFolder(folder).latest()).stored, {"obs", "next_obs", "action", "reward"}
    rows = {name: x[...] for name, x in arrays.items() if "/replay/" in name and fields & set(name.split("/"))}
    if "loop/train_state/slots/replay/ring/time" in arrays:  # Only these rows hold steps.
        held = saved.arrays("loop/train_state/slots/replay/ring")["time"] > 0
        rows = {name: (x.T * held).T for name, x in rows.items()}
    return rows


def assert_goes_on(folder, resume, agent=None, steps=STEPS + 8):
    keywords, before = recorded(folder), replay(folder)
    assert bool(before) == ("capacity" in keywords)
    resume()
    assert rl.load(folder, agent).steps == steps
    assert recorded(folder).items() >= keywords.items()
    after = replay(folder)
    for name, rows in before.items():  # Rows that are not filled yet hold zeros.
        np.testing.assert_array_equal(after[name][rows != 0], rows[rows != 0], err_msg=name)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x in ("sac", "idle_keyword") else SLOW) for x in [*CALLS, *OTHERS]]
)
def test_a_run_loads_and_acts_the_same(name, released):
    expected = json.loads((released / "expected.json").read_text())[name]
    for key, found in behavior(rl.load(released / name)).items():
        np.testing.assert_allclose(found, expected[key], rtol=1e-4, atol=1e-5, err_msg=key)


@pytest.mark.parametrize("name", resumes(CALLS))
def test_its_call_resumes_it_with_its_replay(name, released, monkeypatch):
    if name == "idle_keyword":  # No folder is known yet when a recipe refuses it.
        with pytest.raises(rl.UsageError, match=r"curiosity_weight has no effect.*Leave it out"):
            call(name)
        monkeypatch.setitem(CALLS, name, (*CALLS[name][:3], ON))
    agent, arguments = call(name)
    assert_goes_on(released / name, lambda: rl.train(agent, **arguments, steps=STEPS + 8, out=released / name))


def repeat(name, released, *more):
    assert main([*COMMANDS[name].split(), "--out", str(released / name), *more]) == 0


@pytest.mark.parametrize("name", resumes(["preset", "idle_flag"]))
def test_its_command_resumes_it(name, released):
    assert_goes_on(released / name, lambda: repeat(name, released, "--steps", str(STEPS + 8)))


@SLOW
def test_a_sweep_resumes_and_new_seeds_join_the_old(released):
    more = "--steps", str(STEPS + 8), "--seeds", "2"
    assert_goes_on(released / OTHERS[-1], lambda: repeat("sweep", released, *more))
    assert [len(group.runs) for group in by_environment(find_runs([released / "sweep"]))[PENDULUM]] == [2, 2]


@SLOW
def test_a_study_keeps_its_trials_and_gains_one(released, capsys):
    repeat("study", released, "--steps", str(STEPS), "--trials", "3")
    said = capsys.readouterr().err
    assert "Trial 3 of 3" in said and "Trial 2 of 3" not in said
