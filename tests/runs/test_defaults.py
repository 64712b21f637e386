"""Run folders outlive the defaults that they began with."""

import dataclasses
import json
import logging

import jax
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.runs.description import Description
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.resuming import Stored
from jaxrl.runs.writing import open_writer
from tests.runs.released.cases import ON, OPTIONS, PENDULUM, POLE

A2C = rl.agents.a2c


def said(caplog):
    return [record.message for record in caplog.records if "began under other defaults" in record.message]


@rl.recipe(extends=A2C, defaults={"gamma": 0.5})
def a2c(env, **settings):
    return A2C(env, **settings)


def start(out, agent, seed=0):
    with open_writer(out, Description.of(agent, rl.make(POLE), seed)) as writer:
        writer.save(0, {}, {})


def release(monkeypatch):
    """Puts a later `a2c` in the place of today's."""
    monkeypatch.setitem(rl.agents.RECIPES, "a2c", a2c)
    return rl.agents.RECIPES["a2c"]


def test_keywords_that_were_left_out_keep_their_values_and_given_ones_must_match(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "jaxrl")
    start(tmp_path, A2C(POLE, lam=0.3))
    later = release(monkeypatch)
    agent = Stored.at(tmp_path).agent_as_begun(later(POLE, lam=0.3))
    assert [agent.settings[name] for name in ("lam", "gamma")] == [0.3, 0.99]
    assert [text.partition("It keeps ")[2] for text in said(caplog)] == ["gamma=0.99."]
    with pytest.raises(rl.UsageError, match=r"gamma=0.99, but now it is 0.5"):
        rl.train(later(POLE, lam=0.3, gamma=0.5), POLE, steps=8, out=tmp_path, **OPTIONS)


def test_a_run_keeps_its_preset_and_one_begun_without_gets_none(tmp_path, monkeypatch):
    def presets(**tuned):
        monkeypatch.setattr(A2C, "presets", {POLE.removeprefix("jaxrl/"): tuned})
        return A2C.with_preset(tuned)

    start(tmp_path / "tuned", presets(lam=0.1, entropy=0.2)(POLE))
    start(tmp_path / "plain", presets()(POLE))
    later = presets(lam=0.7, gamma=0.8)
    for folder, expected in [("tuned", (0.1, 0.2, 0.99)), ("plain", (1.0, 0.01, 0.99))]:
        settings = Stored.at(tmp_path / folder).agent_as_begun(later(POLE)).settings
        assert (settings["lam"], settings["entropy"], settings["gamma"]) == expected
    with pytest.raises(rl.UsageError, match=r"keywords\.lam="):
        rl.train(later(POLE, lam=0.7), POLE, steps=8, out=tmp_path / "tuned", **OPTIONS)


def test_a_preset_that_was_passed_with_changes_may_lose_a_value_to_the_defaults(tmp_path, monkeypatch):
    monkeypatch.setattr(A2C, "presets", {POLE.removeprefix("jaxrl/"): {"gamma": 0.5, "lam": 0.1}})
    start(tmp_path, A2C(POLE, **A2C.preset(POLE) | {"lam": 0.2}))
    assert Stored.at(tmp_path).agent_as_begun(release(monkeypatch)(POLE, lam=0.2)).settings["gamma"] == 0.5


@rl.recipe
def closed(env, *, long: bool = False):
    return rl.agents.sac(env, hidden=(4,), capacity=2000, **({"n_step": 3} if long else {}))


def test_a_recipe_keeps_the_defaults_of_one_that_it_calls(tmp_path):
    start(tmp_path, closed(PENDULUM, long=True))
    run = json.loads((tmp_path / "run.json").read_text())
    run["settings"]["keywords"]["long"] = False
    (tmp_path / "run.json").write_text(json.dumps(run))
    assert Stored.at(tmp_path).agent_as_begun(closed(PENDULUM)).settings["n_step"] == 3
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
    with pytest.raises(rl.UsageError, match=r"your own actor.*Give its recipe gamma=0.99"):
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
