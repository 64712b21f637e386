"""Run folders outlive the defaults that they began with."""

import dataclasses
import json
import logging
import tarfile

import jax
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.analysis.folders import by_environment, find_runs
from jaxrl.cli.main import main
from jaxrl.networks.images import unpadded
from jaxrl.runs.folder import RunFolder, RunWriter
from jaxrl.runs.resuming import as_begun
from jaxrl.runs.run import describe
from tests.runs.released.cases import ARCHIVE, CALLS, COMMANDS, ON, OPTIONS, PENDULUM, POLE, STEPS, behavior, call
from tests.training.support import Idle

QUICK = {"dqn", "mid_episode", "pixels_43"}
MIGRATIONS = {"dqn", "mid_episode", "pixels_43", "curious", "feudal", "bc"}
"""One run for each way in which an old folder is brought up to date."""
A2C = rl.agents.a2c


@pytest.fixture
def released(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def recorded(folder):
    return json.loads((folder / "run.json").read_text())["settings"]["keywords"]


def said(caplog):
    return [record.message for record in caplog.records if "began under other defaults" in record.message]


def cases(quick, slow):
    marks = dict.fromkeys(slow, pytest.mark.slow) | dict.fromkeys(quick, ())
    return [pytest.param(name, marks=marks.get(name, pytest.mark.exhaustive)) for name in CALLS]


def test_the_archive_has_every_recipe_of_the_release(released):
    table = json.loads((ARCHIVE.parents[3] / "jaxrl/runs/first_defaults.json").read_text())
    assert {run.settings["agent"] for run in find_runs([released])} == set(table)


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
        np.testing.assert_array_equal(steps.obs[3:20], steps.next_obs[:17])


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


def test_a_keyword_that_a_released_call_gave_is_still_needed(released):
    agent = rl.agents.a2c("jaxrl/Pendulum-v1", num_envs=2, horizon=4)
    with pytest.raises(rl.UsageError, match=r"hidden=\[4\], but now it is \[64, 64\]"):
        rl.train(agent, "jaxrl/Pendulum-v1", steps=24, out=released / "a2c", **OPTIONS)


@rl.recipe(extends=A2C, defaults={"gamma": 0.5})
def a2c(env, *, polish: bool = rl.setting(True, "A new keyword.", unrecorded=False), **settings):
    return A2C(env, **settings)


def start(out, agent, seed=0):
    with RunWriter(out, describe(agent, rl.make(POLE), seed)) as writer:
        writer.save(0, {}, {})


def release(monkeypatch):
    """Puts a later `a2c` in the place of today's."""
    monkeypatch.setitem(rl.agents.RECIPES, "a2c", a2c)
    return rl.agents.RECIPES["a2c"]


def test_keywords_that_were_left_out_keep_their_values_and_given_ones_must_match(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "jaxrl")
    start(tmp_path, A2C(POLE, lam=0.3))
    later = release(monkeypatch)
    agent = as_begun(later(POLE, lam=0.3), tmp_path)
    assert [agent.settings[name] for name in ("lam", "gamma", "polish")] == [0.3, 0.99, False]
    assert [text.partition("It keeps ")[2] for text in said(caplog)] == ["polish=False, gamma=0.99."]
    for keywords, message in [
        ({"lam": 0.3, "gamma": 0.5}, "gamma=0.99, but now it is 0.5"),
        ({"lam": 0.3, "polish": True}, "polish=False, but now it is True"),
        ({}, "lam=0.3, but now it is"),
    ]:
        with pytest.raises(rl.UsageError, match=message):
            rl.train(later(POLE, **keywords), POLE, steps=8, out=tmp_path, **OPTIONS)


def test_runs_that_differ_only_in_a_newer_keyword_are_not_pooled(tmp_path, monkeypatch):
    start(tmp_path / "old", A2C(POLE))
    later = release(monkeypatch)
    start(tmp_path / "same", later(POLE, gamma=0.99, polish=False), seed=1)
    start(tmp_path / "new", later(POLE, gamma=0.99), seed=2)
    groups = by_environment(find_runs([tmp_path]))[POLE]
    assert {group.label: len(group.runs) for group in groups} == {"a2c polish=false": 2, "a2c polish=true": 1}


def test_a_run_keeps_its_preset_and_one_begun_without_gets_none(tmp_path, monkeypatch):
    def presets(**tuned):
        monkeypatch.setattr(A2C, "presets", {POLE.removeprefix("jaxrl/"): tuned})
        return A2C.with_preset(tuned)

    start(tmp_path / "tuned", presets(lam=0.1, entropy=0.2)(POLE))
    start(tmp_path / "plain", A2C(POLE))
    later = presets(lam=0.7, gamma=0.8)
    for agent in (later(POLE), A2C(POLE, lam=0.7, gamma=0.8)):
        settings = as_begun(agent, tmp_path / "tuned").settings
        assert (settings["lam"], settings["entropy"], settings["gamma"]) == (0.1, 0.2, 0.99)
    for folder, agent in [("tuned", later(POLE, lam=0.7)), ("plain", later(POLE))]:
        with pytest.raises(rl.UsageError, match=r"keywords\.lam="):
            rl.train(agent, POLE, steps=8, out=tmp_path / folder, **OPTIONS)


def test_a_preset_that_was_passed_with_changes_may_lose_a_value_to_the_defaults(tmp_path, monkeypatch):
    monkeypatch.setattr(A2C, "presets", {POLE.removeprefix("jaxrl/"): {"gamma": 0.5, "lam": 0.1}})
    start(tmp_path, A2C(POLE, **A2C.preset(POLE) | {"lam": 0.2}))
    assert as_begun(release(monkeypatch)(POLE, lam=0.2), tmp_path).settings["gamma"] == 0.5


@rl.recipe
def closed(env, *, long: bool = False):
    return rl.agents.sac(env, hidden=(4,), capacity=2000, **({"n_step": 3} if long else {}))


@pytest.mark.parametrize("recorded", [False, True])
def test_a_recipe_keeps_the_defaults_of_one_that_it_calls(recorded, tmp_path):
    start(tmp_path, closed(PENDULUM, long=True))
    assert as_begun(closed(PENDULUM), tmp_path).settings["n_step"] == 1  # As for another point of a sweep.
    run = json.loads((tmp_path / "run.json").read_text())
    run["settings"]["keywords"]["long"] = False
    if recorded:
        run["defaults"]["inner"]["sac"]["n_step"] = 3
    else:
        del run["defaults"]["inner"]
    (tmp_path / "run.json").write_text(json.dumps(run))
    assert as_begun(closed(PENDULUM), tmp_path).settings["n_step"] == 3
    assert closed(PENDULUM).settings["n_step"] == 1


class Contrary(rl.actors.Wrapper):
    def act(self, *arguments, greedy):
        action, carry, extras = self.actor.act(*arguments, greedy=greedy)
        return 1 - action, carry, extras


def test_an_agent_that_was_changed_is_never_rebuilt_as_if_it_were_not(tmp_path, monkeypatch):
    plain, obs = A2C(POLE, **ON), np.eye(4)
    agent = dataclasses.replace(plain, actor=Contrary(plain.actor))
    run = rl.train(agent, POLE, steps=8, out=tmp_path, **OPTIONS)
    np.testing.assert_array_equal(rl.load(tmp_path, agent).policy(obs), run.policy(obs))
    for given in (None, plain):
        with pytest.raises(rl.UsageError, match="your own actor"):
            rl.load(tmp_path, given)
    with pytest.raises(rl.UsageError, match=r"replaced=\['actor'\], but now it is not set"):
        rl.train(plain, POLE, steps=16, out=tmp_path, **OPTIONS)
    later = release(monkeypatch)(POLE, **ON)
    with pytest.raises(rl.UsageError, match=r"your own actor.*Give its recipe polish=False, gamma=0.99"):
        rl.train(dataclasses.replace(later, actor=Contrary(later.actor)), POLE, steps=16, out=tmp_path, **OPTIONS)


def test_a_copy_is_no_change_but_a_borrowed_name_and_a_missing_activation_are(tmp_path):
    agent = A2C(POLE, **ON)
    start(tmp_path / "copy", dataclasses.replace(agent))
    assert "replaced" not in RunFolder(tmp_path / "copy").settings["keywords"]
    start(tmp_path / "borrowed", dataclasses.replace(agent, settings=dict(agent.settings)))
    start(tmp_path / "activation", A2C(POLE, **ON, activation=jax.nn.softplus))
    for folder, part in [("borrowed", "agent"), ("activation", "activation")]:
        with pytest.raises(rl.UsageError, match=f"your own {part}"):
            rl.load(tmp_path / folder, agent)


def test_a_hand_built_pixel_agent_keeps_the_unpadded_layers_of_its_released_run(tmp_path):
    env, frames = rl.make("jaxrl/Catch-v0", size=15), np.random.default_rng(0).integers(256, size=(64, 15, 15, 1))

    def by_hand():
        critic = rl.Network("critic", rl.networks.action_values(env.spaces, rl.networks.MLP((4,))))
        actor, learner = rl.actors.Greedy(critic, choose=lambda q: q.argmax(-1)), Idle()
        return rl.Agent(spaces=env.spaces, networks=[(critic, env.spaces.zero_obs(1))], actor=actor, learner=learner)

    options = {"out": tmp_path, "eval_every": 0, "progress": False}
    with unpadded():
        expected = rl.train(by_hand(), env, steps=2, **options).policy(frames)
    manifest = json.loads((tmp_path / "run.json").read_text())
    del manifest["defaults"]
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    np.testing.assert_array_equal(rl.load(tmp_path, by_hand()).policy(frames), expected)
    np.testing.assert_array_equal(rl.train(by_hand(), env, steps=4, **options).policy(frames), expected)
