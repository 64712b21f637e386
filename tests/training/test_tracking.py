"""Trackers, with the real clients: W&B offline, and MLflow on a local store."""

import importlib.util
import json
import shutil

import pytest

import jaxrl as rl
from jaxrl.cli.main import main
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


@pytest.mark.slow
def test_mlflow_resumes_one_run_with_its_params(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.chdir(tmp_path)
    client = pytest.importorskip("mlflow").MlflowClient()
    for steps in (64, 128):
        run = rl.train(AGENT, ENV, steps=steps, out="run", track="mlflow", **EVERY)
    (tracked,) = client.search_runs([client.get_experiment_by_name("jaxrl").experiment_id])
    assert (tracked.info.status, tracked.data.params["gamma"]) == ("FINISHED", "0.99")
    history = client.get_metric_history(tracked.info.run_id, "evaluation/mean_return")
    assert sorted((x.step, x.value) for x in history) == [(row["step"], row["mean_return"]) for row in run.evaluations]


@pytest.mark.slow
def test_wandb_gets_one_id_its_config_and_the_step_as_an_axis(tmp_path, monkeypatch):
    settings = {"MODE": "offline", "ERROR_REPORTING": "false"} | dict.fromkeys(
        ("DIR", "CONFIG_DIR", "CACHE_DIR"), tmp_path
    )
    for name, value in settings.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    wandb, records = pytest.importorskip("wandb"), []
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
