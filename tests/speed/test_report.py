"""The benchmarks' records: how they are known, when they are stale, and how they are shown."""

import json

import pytest

import jaxrl as rl
from benchmarks import command, interfaces, manual, pages, records
from benchmarks.h100 import studies as h100
from benchmarks.race import __main__ as race
from benchmarks.race import tables, worker
from benchmarks.race.workload import Workload
from benchmarks.records import Record
from benchmarks.returns import __main__ as returns
from benchmarks.returns.arm import Arm
from benchmarks.returns.tables import WHAT, by_seed
from benchmarks.study import Study

ARM = Arm("`sac`", "sac", "jaxrl/Pendulum-v1", 100, {"gamma": 0.9}, seeds=[0, 1])
TABLE = by_seed({"": WHAT["agent"]}, lambda arm, figures: str(figures["return"]))


def record(case, repeat=0, figures=None, **fields):
    made = Record(case.label, case.task, repeat, "abc1234", "2000-01-01", figures or {"return": 1}, {}, case.settings())
    return made._replace(**fields)


def with_keywords(settings, **changes):
    keywords = settings["keywords"] | changes
    return settings | {"keywords": {name: x for name, x in keywords.items() if x is not ...}}


def test_the_settings_hold_every_keyword_with_the_preset_beneath_the_given_ones():
    keywords = ARM.replace(preset=True).settings()["keywords"]
    built = rl.agents.sac(ARM.task, **rl.agents.preset("sac", ARM.task) | {"gamma": 0.9}).settings
    assert keywords == json.loads(json.dumps({name: built[name] for name in keywords}))
    assert keywords["gamma"] == 0.9
    assert keywords["hidden"] != ARM.settings()["keywords"]["hidden"]
    assert {"n_step", "tau", "activation"} <= keywords.keys()


@pytest.mark.parametrize(
    ("then", "differences"),
    [
        (ARM.replace(label="another", seeds=[5], shown={"aim": 1}).settings(), {}),
        (with_keywords(ARM.settings(), n_step=3), {"n_step": 3}),
        (with_keywords(ARM.settings(), deleted=True), {"deleted": True}),
        (with_keywords(ARM.settings(), tau=...), {}),
        (with_keywords(ARM.settings(), gamma=...), {"gamma": 0.99}),
        (ARM.replace(steps=50, env={"g": 5}).settings(), {"steps": 50, "env": {"g": 5}}),
    ],
    ids=[
        "no setting",
        "a default",
        "a deleted keyword",
        "a new keyword",
        "a new keyword that is set",
        "budget and env",
    ],
)
def test_a_record_differs_by_what_its_figure_depends_on(then, differences):
    assert ARM.differences(then) == differences


def test_a_race_differs_by_any_of_its_sides():
    workload = Workload("case", "ppo_kl", "jaxrl/Pendulum-v1", 100, rivals={"other": {"agent": "ppo"}})
    then = workload.settings()
    assert workload.differences(then) == {}
    assert workload.differences(then | {"other": with_keywords(then["other"], epochs=3)}) == {"epochs": 3}
    assert workload.differences({"jaxrl": then["jaxrl"]}) == {"sides": ["jaxrl"]}


def test_a_stale_figure_shows_as_stale_until_it_is_measured_again_on_request(tmp_path, capsys):
    other, measured = ARM.replace(label="other", keywords={}, seeds=[0]), []
    studies = {"mine": Study([ARM, other], TABLE)}
    records.store(tmp_path, "mine", record(ARM, settings=with_keywords(ARM.settings(), n_step=3)))
    records.store(tmp_path, "mine", record(other))

    def harness(jobs):
        measured[:] = [(job.case.label, job.repeat) for job in jobs]
        return [(job, {"return": 2}) for job in jobs]

    def run(*words):
        command.run(command.new_parser("", "", studies).parse_args([*words, "--out", str(tmp_path)]), studies, harness)
        return capsys.readouterr().out

    note = "**Stale:** `sac`, measured with `n_step=3`."
    assert note in run()
    printed = run("mine")
    assert measured == [("`sac`", 1)]
    assert note in printed
    assert "| `sac` | 1 | 2 |" in printed
    printed = run("mine", "--again", "stale")
    assert measured == [("`sac`", 0)]
    assert "Stale" not in printed
    assert "| `sac` | 2 | 2 |\n| other | 1 | not run |" in printed
    assert f"commits from `abc1234` to `{records.commit()}`" in printed
    assert len(records.read(tmp_path, "mine")) == 3
    run("mine", "--again", "all", "--only", "sac")
    assert measured == [("`sac`", 0), ("other", 0), ("`sac`", 1)]


def test_without_git_the_commit_is_unknown(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert records.commit() == "unknown"


@pytest.mark.parametrize(
    ("main", "words", "message"),
    [
        (race.main, "speed --rounds 1", "--out"),
        (race.main, "speed --only nothing --no-store", "No case of speed"),
        (returns.main, "classic --scale 0.1", "--out FOLDER or --no-store"),
    ],
)
def test_other_work_is_never_stored_as_the_manuals(main, words, message):
    with pytest.raises(SystemExit, match=message):
        main(words.split())


def test_every_stored_record_belongs_to_a_case_and_every_case_has_its_own_place():
    assert len(manual.STUDIES) == sum(len(x.STUDIES) for x in (race, returns, h100, interfaces))
    assert {path.stem for path in records.RESULTS.glob("*.json")} - {"accelerator"} <= manual.STUDIES.keys()
    for name, study in manual.STUDIES.items():
        places = {(case.label, case.task) for case in study.cases}
        assert len(places) == len(study.cases), name
        assert {(x.label, x.task) for x in records.read(records.RESULTS, name)} <= places, name


def test_the_ratio_pairs_rounds_and_the_share_is_of_jaxrls_time():
    def side(*seconds):
        return {"runs": [{"seconds": x, "rate": 100 / x, "limit_seconds": 0.5, "mean_return": 7} for x in seconds]}

    workload = Workload("case", "", "")
    raced = record(workload, "0.1", {"jaxrl": side(1, 2, 4), "rejax": side(3, 2, 8), "plain": side(2, 4, 8)})
    row = tables.SPEED({workload: [raced]}).splitlines()[-1]
    assert row == "| case | 0.1 | 50 | 7 | rejax | 33 | 7 | 2.00x (1.00 to 3.00) | 25% | 1.00x (0.50 to 1.50) | 12% |"


class Resetting(worker.Runner):
    def train(self, seed):
        pass

    def figures(self):
        return {"idle_steps": 20}


def test_neither_a_warm_up_nor_steps_that_only_reset_count_toward_speed(monkeypatch):
    monkeypatch.setattr("sys.stdin", ["0"])
    _, run = worker.timed(Resetting(Workload("", "", "", 108, {"warmup": 8, "num_envs": 4})))
    assert run["rate"] * run["seconds"] == pytest.approx(80)


def test_rewriting_a_page_touches_only_the_named_section(tmp_path):
    page, rest = tmp_path / "page.md", "<!-- end -->\nprose\n<!-- b -->\nold\n<!-- end -->\n"
    page.write_text(f"<!-- a -->\n{rest}")
    for table in ("first", "second"):
        pages.rewrite(page, {"a": table})
        assert page.read_text() == f"<!-- a -->\n\n{table}\n\n{rest}"
