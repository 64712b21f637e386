"""Runs that relied on behavior which is gone come out in today's form."""

import json
import shutil
import tarfile

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

import jaxrl as rl
from jaxrl.learners.prefill import filled_replay
from jaxrl.runs import checkpoint, manifest, upgrade
from jaxrl.runs.folder import RunFolder, RunWriter
from tests.runs.released import cases, format_2, full, later
from tests.runs.released.cases import OPTIONS, PENDULUM, STEPS
from tests.runs.released.retired import CALLS, archive_of, behavior, build
from tests.runs.test_released_later import assert_goes_on

RUNS = [(release, name) for release, calls in CALLS.items() for name in calls]
RESUMED = {"clipped", "unpadded_42", "stored_bonus"}
"""The others change no array that only learning reads, or change it in the same way."""


def extracted(archive, folder):
    with tarfile.open(archive) as file:
        file.extractall(folder, filter="data")
    return folder


def edit(folder, change):
    run = json.loads((folder / "run.json").read_text())
    change(run, run["settings"])
    (folder / "run.json").write_text(json.dumps(run))
    return manifest.read(folder)


def assert_acts_the_same(run, expected):
    for key, found in behavior(run).items():
        np.testing.assert_allclose(found, expected[key], rtol=1e-4, atol=1e-6, err_msg=key)


@pytest.mark.parametrize(
    "release, name", [pytest.param(*x, marks=() if x[1] == "dilated_mean" else pytest.mark.slow) for x in RUNS]
)
def test_a_run_loads_whole_and_acts_the_same(release, name, tmp_path):
    expected = json.loads((extracted(archive_of(release), tmp_path) / "expected.json").read_text())[name]
    recipe, env, keywords, _ = CALLS[release][name]
    before = (tmp_path / name / "run.json").read_bytes()
    run = rl.load(tmp_path / name, None if recipe else build(recipe, rl.make(env), keywords))
    assert_acts_the_same(run, expected)
    assert int(run.state.step) == STEPS
    assert (tmp_path / name / "run.json").read_bytes() == before


@pytest.mark.parametrize(
    "release, name",
    [pytest.param(*x, marks=pytest.mark.slow if x[1] in RESUMED else pytest.mark.exhaustive) for x in RUNS],
)
def test_its_call_less_the_removed_keywords_resumes_it_with_its_replay(release, name, tmp_path):
    out, (recipe, env, keywords, gone) = extracted(archive_of(release), tmp_path) / name, CALLS[release][name]
    if name == "quantiles":
        recipe, keywords = "tqc", keywords | gone
    agent = build(recipe, env := rl.make(env), keywords)
    steps = STEPS + (4 if name == "clipped" else 8)  # Its replay is nearly full.
    assert_goes_on(out, lambda: rl.train(agent, env, **OPTIONS, steps=steps, out=out), None if recipe else agent, steps)


@pytest.mark.parametrize("archive", [cases.ARCHIVE, later.ARCHIVE, *map(archive_of, CALLS)], ids=lambda x: x.name)
def test_a_manifest_has_exactly_the_keywords_of_todays_recipe(archive, tmp_path):
    for path in extracted(archive, tmp_path).rglob("run.json"):
        run = manifest.read(path.parent)
        recipe = rl.agents.RECIPES.get(run["settings"]["agent"])
        assert run["settings"]["keywords"].keys() - {"data"} == set(recipe.settings.rules() if recipe else ())
        assert (run["format_version"], "defaults" in run) == (2, False)


def test_a_first_run_keeps_its_values_and_says_what_cannot_be_checked(tmp_path):
    extracted(cases.ARCHIVE, tmp_path)
    keywords = manifest.read(tmp_path / "feudal")["settings"]["keywords"]
    assert [keywords[name] for name in ("reward_clip", "goal_size", "hold_steps")] == [10, 0, 1]
    assert manifest.read(tmp_path / "bc")["unverified"] == [
        "data",
        "keywords.recipe",
        "keywords.replaced",
        "env.attributes",
    ]


def test_what_an_earlier_release_overlooked_is_made_explicit(tmp_path):
    def change(run, settings):
        settings["env"]["id"], settings["spaces"]["time_limit"] = "envpool/Snake-v1", None

    folder = extracted(later.ARCHIVE, tmp_path) / "prioritized"
    assert manifest.read(folder)["unverified"] == ["env.attributes"]
    assert manifest.read(folder)["settings"]["env"]["action_mask"] is None
    run = edit(folder, change)
    assert (run["unverified"], run["settings"]["env"]["action_mask"]) == (
        ["env.action_mask", "env.attributes", "spaces.time_limit"],
        False,
    )


def test_the_call_of_a_users_recipe_loses_the_removed_keywords(tmp_path):
    recipe = {"name": "mine:wide", "call": {"width": 2, "obs_scaling": "clipped"}}
    run = edit(extracted(later.ARCHIVE, tmp_path) / "sac", lambda run, _: run.update(recipe=recipe))
    assert manifest.recipe(run) == {"name": "mine:wide", "call": {"width": 2}}


def test_a_users_network_on_a_mean_of_dilated_cores_needs_that_core(tmp_path):
    folder = extracted(archive_of("4241beb"), tmp_path) / "dilated"
    edit(folder, lambda _, settings: settings["keywords"].update(critic="<custom>"))
    with pytest.raises(rl.UsageError, match="your own critic and recurrent"):
        rl.load(folder)
    name = "loop/train_state/params/policy/linear/w"
    saved = RunFolder(folder).latest()
    np.testing.assert_array_equal(saved.arrays()[name], load_file(saved.path)[name])


def test_a_kill_between_the_manifest_and_the_first_new_checkpoint_loses_nothing(tmp_path, monkeypatch):
    def version():
        return json.loads((folder / "run.json").read_text())["format_version"]

    def killed(*_):
        raise KeyboardInterrupt

    folder = extracted(archive_of("70a36c0"), tmp_path) / "dilated_mean"
    name = "loop/train_state/params/policy/linear/w"
    old = RunFolder(folder).latest()
    weights = old.arrays()[name]
    np.testing.assert_allclose(10 * weights, load_file(old.path)[name], rtol=1e-6)
    with RunWriter(folder, RunFolder(folder).settings, tensorboard=False) as writer:
        assert version() == 1
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(checkpoint, "save", killed)
            writer.save(STEPS + 1, {}, {})
        assert version() == 2
        writer.save(STEPS + 1, {"loop": {"train_state": {"params": {"policy": {"linear": {"w": weights}}}}}}, {})
    shutil.copy(old.path, folder / "best.safetensors")
    reader = RunFolder(folder)
    for saved, written_in in [(reader.at(STEPS), 1), (reader.best(), 1), (reader.latest(), 2)]:
        assert saved.version == written_in
        np.testing.assert_array_equal(saved.arrays()[name], weights)


@pytest.mark.parametrize(
    "agent, values, kept",
    [
        ("sac", {"obs_scaling": "robust", "subset": "none", "dropout": 0.0, "tau": 0.1}, {"tau"}),
        ("sac", {"obs_scaling": "clipped", "batch_norm": True}, {"obs_scaling", "batch_norm"}),
        ("crossq", {"dropout": 0.0, "drop": 2}, {"dropout"}),
        ("tqc", {"quantiles": 25, "drop": 2, "subset": None}, {"quantiles", "drop"}),
        ("dqn", {"quantiles": 0, "stored_bonus": False}, {"quantiles"}),
    ],
)
def test_a_study_loses_only_the_removed_keywords_that_changed_nothing(agent, values, kept):
    assert upgrade.keywords(values, agent, rl.agents.RECIPES[agent].settings.rules()).keys() == kept


def test_a_study_of_crossq_keeps_its_networks():
    plain = {"policy_hidden": None, "policy_batch_norm": False, "renorm_after": None}
    assert upgrade.keywords({"batch_norm": True}, "crossq") == plain


def test_a_removed_keyword_is_refused_with_the_way_to_its_step():
    with pytest.raises(rl.UsageError, match=r"'obs_scaling'.*CHANGELOG\.md"):
        rl.agents.sac(PENDULUM, obs_scaling="clipped")


@pytest.mark.slow
def test_a_run_of_format_2_acts_the_same_and_resumes(tmp_path):
    out = extracted(format_2.ARCHIVE, tmp_path) / "run"
    assert RunFolder(out).latest().version == json.loads((out / "run.json").read_text())["format_version"] == 2
    assert_acts_the_same(rl.load(out), json.loads((tmp_path / "expected.json").read_text()))
    assert rl.load(out, best=True).steps == STEPS
    assert_goes_on(out, lambda: format_2.train(out, STEPS + 8))


@pytest.mark.parametrize("name", full.CALLS)
def test_a_full_replay_of_sums_is_kept_whole_and_is_not_summed_again(name, tmp_path):
    run = rl.load(extracted(full.ARCHIVE, tmp_path) / name, full.call(name)[0])
    sample = jax.jit(filled_replay(run.agent.learner).sample, static_argnums=2)
    held = json.loads((tmp_path / "expected.json").read_text())[name]
    assert full.checksums(sample(run.state, jax.random.key(0), 5000)) == held
    if name == "ranked_pixels":
        later = full.train(name, tmp_path / name, full.STEPS + 8).state
        assert np.isin(held, full.checksums(sample(later, jax.random.key(0), 5000))).mean() > 0.8
