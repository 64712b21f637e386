"""Runs and a sweep of the first release load, act the same and go on."""

import json
import tarfile

import numpy as np
import pytest

import jaxrl as rl
from jaxrl.analysis.folders import by_environment, find_runs
from jaxrl.cli.main import main
from jaxrl.runs.folder import RunFolder
from tests.runs.released.cases import ARCHIVE, CALLS, COMMANDS, POLE, STEPS, behavior, call

QUICK = {"dqn", "mid_episode", "pixels_43"}
MIGRATIONS = {"dqn", "mid_episode", "pixels_43", "curious", "feudal", "bc"}
"""One run for each way in which an old folder is brought up to date."""


@pytest.fixture
def released(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def recorded(folder):
    return RunFolder(folder).settings["keywords"]


def cases(quick, slow):
    marks = dict.fromkeys(slow, pytest.mark.slow) | dict.fromkeys(quick, ())
    return [pytest.param(name, marks=marks.get(name, pytest.mark.exhaustive)) for name in CALLS]


def test_the_archive_has_every_recipe_of_the_release(released):
    assert {run.settings["agent"] for run in find_runs([released])} == {name for name, *_ in CALLS.values()}


@pytest.mark.parametrize("name", cases(QUICK, CALLS))
def test_a_released_run_loads_with_the_same_actions(name, released):
    expected = json.loads((released / "expected.json").read_text())[name]
    for key, found in behavior(rl.load(released / name)).items():
        np.testing.assert_allclose(found, expected[key], rtol=1e-4, atol=1e-5, err_msg=key)


@pytest.mark.parametrize("name", cases({"mid_episode"}, MIGRATIONS))
def test_a_released_runs_call_resumes_it(name, released):
    out = released / name
    (agent, arguments), before, loaded = call(name), recorded(out), rl.load(out)
    assert rl.load(out, agent).agent.settings == loaded.agent.settings
    resumed = rl.train(agent, **arguments, steps=STEPS + 8, out=out)
    assert resumed.steps == STEPS + 8
    assert resumed.agent.settings == loaded.agent.settings
    assert recorded(out).items() >= before.items()
    if name == "mid_episode":
        steps = resumed.state.slots["replay"]["ring"].data
        assert steps.extras["steps"][:22].tolist() == [3] * 14 + [1] * 8  # The stored sums, and then raw steps.
        np.testing.assert_array_equal(steps.obs[14], steps.next_obs[13])
        np.testing.assert_array_equal(steps.obs[15:22], steps.next_obs[14:21])


@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.slow) for name in COMMANDS])
def test_a_released_command_resumes_and_a_sweeps_new_seeds_join_the_old(name, released):
    out = released / name
    before = {run.path: recorded(run.path) for run in find_runs([out])}
    more = ["--seeds", "2"] if name == "sweep" else []
    assert main([*COMMANDS[name].split(), *more, "--steps", "24", "--out", str(out)]) == 0
    runs = find_runs([out])
    assert {run.latest().info["step"] for run in runs} == {24}
    assert all(recorded(path).items() >= keywords.items() for path, keywords in before.items())
    assert [len(group.runs) for group in by_environment(runs)[POLE]] == ([2, 2] if more else [1])
