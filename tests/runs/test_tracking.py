"""Trackers, with the real clients: W&B offline, and MLflow on a local store."""

import importlib.util
import json
import shutil
import types

import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import ClipReward

import jaxrl as rl
from jaxrl.cli.main import main
from jaxrl.runs.description import Description
from jaxrl.runs.folder import RunWriter
from jaxrl.runs.record import Record
from jaxrl.runs.trackers.services import WandB
from jaxrl.runs.trackers.tracking import Tracking, tracker_classes
from tests.training.support import SMALL_PPO, pair

AGENT, ENV = pair("ppo", "jaxrl/CartPole-v1")
EVERY = {"progress": False, "log_every": 32, "eval_every": 64, "eval_episodes": 2, "tensorboard": False}


@pytest.fixture
def notes():
    class Notes(rl.Tracker):
        made, rows, breaks_at = [], [], None

        def start(self):
            self.made.append(self)

        def log(self, step, values):
            if step == self.breaks_at:
                raise ConnectionError("the server is down")
            self.rows.append((step, values))

        def finish(self, failed):
            self.failed = failed

    return Notes


def steps_of(rows, name):
    return [step for step, values in rows if name in values]


def test_each_report_and_evaluation_arrives_once_at_its_own_step(notes):
    run = rl.train(AGENT, ENV, steps=128, seed=3, track=notes, **EVERY)
    assert steps_of(notes.rows, "steps_per_second") == [32, 64, 96, 128]
    scores = [(step, x["evaluation/mean_return"]) for step, x in notes.rows if "evaluation/mean_return" in x]
    assert scores == [(row["step"], row["mean_return"]) for row in run.evaluations] and len(scores) == 2
    (tracker,) = notes.made
    assert (tracker.name, tracker.failed) == ("ppo jaxrl/CartPole-v1 seed=3", False)
    assert tracker.settings.items() >= {"agent": "ppo", "env": "jaxrl/CartPole-v1", "seed": 3, "hidden": [8]}.items()


def test_rows_that_a_resumed_run_logs_again_are_not_sent_again(notes, tmp_path):
    rl.train(AGENT, ENV, steps=128, out=tmp_path, checkpoint_every=32, track=notes, keep=4, **EVERY)
    for lost in sorted((tmp_path / "checkpoints").iterdir())[1:]:
        lost.unlink()
    rl.train(AGENT, ENV, steps=192, out=tmp_path, track=notes, **EVERY)
    assert steps_of(notes.rows, "steps_per_second") == [32, 64, 96, 128, 160, 192]
    assert steps_of(notes.rows, "evaluation/mean_return") == [64, 128, 192]
    assert [(x.id, x.step) for x in notes.made] == [(notes.made[0].id, 0), (notes.made[0].id, 32)]


def test_a_failure_is_one_warning_and_a_resume_sends_what_was_missed(notes, tmp_path, caplog):
    notes.breaks_at = 64
    assert rl.train(AGENT, ENV, steps=128, out=tmp_path, track=notes, **EVERY).steps == 128
    assert caplog.text.count("the server is down") == 1
    notes.breaks_at = None
    rl.train(AGENT, ENV, steps=160, out=tmp_path, track=notes, **EVERY)
    assert steps_of(notes.rows, "steps_per_second") == [32, 64, 96, 128, 160]


def test_trackers_whose_classes_share_a_name_each_get_every_row(notes):
    namesake = type(notes.__name__, (notes,), {"rows": []})
    rl.train(AGENT, ENV, steps=64, track=[notes, namesake], **EVERY)
    assert steps_of(notes.rows, "steps_per_second") == steps_of(namesake.rows, "steps_per_second") == [32, 64]


def test_an_error_in_training_marks_the_run_as_failed(notes):
    with pytest.raises(ZeroDivisionError):
        rl.train(AGENT, ENV, steps=64, track=notes, callback=lambda _: 1 / 0, **EVERY)
    assert notes.made[0].failed


def test_a_sweep_tracks_each_run_and_its_callback_stops_them_all(notes):
    def build(rate):
        return rl.agents.ppo(ENV, **SMALL_PPO, learning_rate=rate)

    seen = []

    def watch(report):
        seen.append((report["step"], report["point"]["rate"], report["seed"]))
        return report["step"] == 64

    sizes = {"steps": 128, "seeds": 2, "grid": {"rate": [0.1, 0.2]}, "wave": 2, "devices": 1}
    runs = rl.sweep(build, ENV, track=notes, callback=watch, **sizes, **EVERY)
    assert seen == [(step, 0.1, seed) for step in (32, 64) for seed in (0, 1)]
    assert [run.steps for run in runs] == [64, 64]
    assert [x.name for x in notes.made] == [f"ppo jaxrl/CartPole-v1 rate=0.1 seed={seed}" for seed in (0, 1)]
    assert notes.made[0].group == notes.made[1].group


def test_runs_with_other_settings_are_in_another_group(notes):
    for gamma in (0.99, 0.9):
        rl.train(pair("ppo", "jaxrl/CartPole-v1", gamma=gamma)[0], ENV, steps=32, track=notes, progress=False)
    assert notes.made[0].group != notes.made[1].group


@pytest.mark.parametrize(
    ("track", "message"),
    [
        ("wand", "Did you mean 'wandb'"),
        (rl.Tracker(), "a subclass"),
        (type("Own", (rl.Tracker,), {"__init__": lambda self: None}), "into start"),
        ("tensorboard", "--tensorboard"),
        ("MLflow", "extra"),
    ],
)
def test_a_tracker_that_cannot_work_is_refused_before_training(track, message, tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(rl.UsageError, match=message):
        rl.train(AGENT, ENV, steps=32, out=tmp_path / "run", track=track)
    assert not (tmp_path / "run").exists()


NAMES = ["/arm/heat", "arm/heat", "a//b", "a/", "a/./b", "../a", "..a", ".", "", "a(b)", "a[b]", "a\n", "\x00", "速度"]
NAMES += ["x" * 300, "x" * 301, "caf\udce9", "_step", "_runtime", "counts", "edges"]
NUMBERS = {name: float(number) for number, name in enumerate(NAMES, 1)} | {"large": 1e300}
EVALUATED = rl.Evaluation(np.ones(1), np.ones(1), np.zeros(1), {"is_success": 0.25, "counts": 2.0, "edges": 3.0})


def log_odd_rows(track, folder=None):
    """Logs as training does, for an agent with odd settings."""
    described = Description.of(AGENT, ENV, 0)
    described.keywords.update({"loss": object(), "/a": np.float32(2), "path": "caf\udce9", "limit": np.inf})
    with Record(folder, 0, Tracking(tracker_classes(track), described, "x" * 300, None, 0)) as record:
        record.report(8, NUMBERS | {"nan": np.nan, "flat": np.ones((2, 2)), "wide": np.eye(2) * 3e38})
        record.evaluated(8, EVALUATED, ({}, {}, np.zeros(())))


def test_a_tracker_gets_an_evaluations_info_and_settings_that_json_cannot_hold(notes):
    log_odd_rows(notes)
    expected = {"mean_return": 1, "capped": 0, "info/is_success": 0.25, "info/counts": 2, "info/edges": 3}
    assert notes.rows[1] == (8, {f"evaluation/{name}": x for name, x in expected.items()})
    assert notes.made[0].settings.items() >= {"loss": "<custom>", "/a": 2}.items()


def test_runs_with_another_time_limit_or_wrapper_are_in_another_group(notes):
    for options in ({}, {"max_episode_steps": 9}, {"wrappers": ["gymnasium.wrappers:FlattenObservation"]}):
        Tracking([notes], Description.of(AGENT, rl.make("CartPole-v1", **options), 0), "", None, 0)
    for build in (lambda: gymnasium.make("CartPole-v1"), lambda: ClipReward(gymnasium.make("CartPole-v1"), 0, 0.5)):
        Tracking([notes], Description.of(AGENT, rl.make(build), 0), "", None, 0)
    assert len({x.group for x in notes.made}) == 5


def test_a_damaged_note_of_what_was_sent_sends_everything(notes, tmp_path):
    (tmp_path / "trackers.json").write_text(json.dumps({"id": "0" * 32, "sent": {"Notes": 8}}))
    Tracking([notes], Description.of(AGENT, ENV, 0), "", tmp_path, 8).send({"step": 8, "return": 1.0})
    assert notes.rows == [(8, {"return": 1.0})]


def test_tensorboard_takes_every_name(tmp_path, caplog):
    event = pytest.importorskip("tensorboardX.proto.event_pb2").Event
    with RunWriter(tmp_path, {}) as writer:
        log_odd_rows(None, writer)
    data, values = next(tmp_path.glob("tensorboard/*")).read_bytes(), {}
    while data:
        end = 12 + int.from_bytes(data[:8], "little")
        values |= {x.tag: x.simple_value for x in event.FromString(data[12:end]).summary.value}
        data = data[end + 4 :]
    assert set(values.values()) >= {*range(1, len(NAMES) + 1), 0.25} and "wide" in values and not caplog.text


@pytest.fixture
def mlflow_store(tmp_path, monkeypatch):
    """Makes a local store the current one, and returns its client."""
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)

    def use(name):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/{name}.db")
        return pytest.importorskip("mlflow").MlflowClient()

    return use


def only_run(client):
    (run,) = client.search_runs([client.get_experiment_by_name("jaxrl").experiment_id])
    return run


@pytest.mark.slow
def test_mlflow_takes_every_name_and_merges_none(mlflow_store):
    client = mlflow_store("only")
    log_odd_rows("mlflow")
    run = only_run(client)
    assert (run.info.status, run.data.params["loss"], run.data.metrics["arm/heat"]) == ("FINISHED", "<custom>", 2)
    assert sorted(x for name, x in run.data.metrics.items() if "evaluation" not in name) == sorted(NUMBERS.values())


@pytest.mark.slow
def test_each_mlflow_store_that_a_run_is_resumed_into_gets_every_row_once(mlflow_store):
    for steps, store in ((64, "first"), (128, "second"), (192, "first")):
        client = mlflow_store(store)
        rl.train(AGENT, ENV, steps=steps, out="run", track="mlflow", **EVERY)
        for name, every in (("steps_per_second", 32), ("evaluation/mean_return", 64)):
            history = client.get_metric_history(only_run(client).info.run_id, name)
            assert sorted(x.step for x in history) == list(range(every, steps + 1, every))


@pytest.mark.slow
def test_mlflow_resumes_one_run_with_its_params(mlflow_store):
    client = mlflow_store("only")
    for steps in (64, 128):
        run = rl.train(AGENT, ENV, steps=steps, out="run", track="mlflow", **EVERY)
    tracked = only_run(client)
    assert (tracked.info.status, tracked.data.params["gamma"]) == ("FINISHED", "0.99")
    history = client.get_metric_history(tracked.info.run_id, "evaluation/mean_return")
    assert sorted((x.step, x.value) for x in history) == [(row["step"], row["mean_return"]) for row in run.evaluations]


@pytest.fixture
def wandb(tmp_path, monkeypatch):
    settings = {"MODE": "offline", "ERROR_REPORTING": "false"} | dict.fromkeys(
        ("DIR", "CONFIG_DIR", "CACHE_DIR"), tmp_path
    )
    for name, value in settings.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    return pytest.importorskip("wandb")


@pytest.mark.parametrize(("resumed", "last"), [(False, -1), (True, None)])
def test_a_wandb_project_that_lacks_the_run_is_sent_every_row(resumed, last):
    tracker = WandB()
    tracker._run = types.SimpleNamespace(offline=False, resumed=resumed)
    assert tracker.received_until("steps_per_second") == last


@pytest.mark.slow
def test_wandb_takes_every_name(wandb, tmp_path, caplog):
    log_odd_rows("wandb")
    wandb.teardown()
    records = wandb_records(next(tmp_path.glob("wandb/offline-run-*/*.wandb")), wandb.proto.wandb_internal_pb2.Record)
    items = [(x.key or ".".join(x.nested_key), x.value_json) for record in records for x in record.history.item]
    values = {name: json.loads(x) for name, x in items if not name.startswith(("_", "flat", "wide", "step"))}
    assert sorted(x for name, x in values.items() if "evaluation" not in name) == sorted(NUMBERS.values())
    assert values["evaluation/info/is_success"] == 0.25 and "failed" not in caplog.text


@pytest.mark.slow
def test_wandb_gets_one_id_its_config_and_the_step_as_an_axis(wandb, tmp_path):
    records = []
    for steps in (64, 128):
        flags = f"--steps {steps} --hidden 8 --num-envs 4 --horizon 8 --epochs 2 --minibatches 2 --eval-every 64"
        assert main(f"train ppo jaxrl/CartPole-v1 {flags} --no-presets --track wandb --out {tmp_path}/run".split()) == 0
        wandb.teardown()
        (file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
        records += wandb_records(file, wandb.proto.wandb_internal_pb2.Record)
        shutil.rmtree(tmp_path / "wandb")
    first, second = (x.run for x in records if x.HasField("run"))
    assert (first.run_id, first.project) == (second.run_id, "jaxrl")
    assert {x.key: x.value_json for x in first.config.update}["gamma"] == "0.99"
    assert any((x.metric.glob_name, x.metric.step_metric) == ("*", "step") for x in records)
    rows = [
        {x.key or ".".join(x.nested_key): json.loads(x.value_json) for x in record.history.item} for record in records
    ]
    scores = [(row["step"], row["evaluation/mean_return"]) for row in rows if "evaluation/mean_return" in row]
    assert scores == [(row["step"], row["mean_return"]) for row in rl.load(tmp_path / "run").evaluations]


def wandb_records(file, record):
    """The file is a LevelDB log: after a header, pieces with 7 bytes of their own, in blocks of 32 KiB."""
    data, at, whole = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        size, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        whole, at = whole + data[at + 7 : at + 7 + size], at + 7 + size
        at += -at % 2**15 if -at % 2**15 < 7 else 0
        if kind in (1, 4):
            yield record.FromString(whole)
            whole = b""
