import json
import os
import struct
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.errors import UsageError
from jaxrl.runs.checkpoint import Checkpoint, DamagedCheckpoint
from jaxrl.runs.description import Description
from jaxrl.runs.folder import RunFolder, RunWriter
from jaxrl.runs.writing import open_writer
from tests.runs.faults import change_byte, contents, full_disk

SETTINGS = {"seed": 0, "agent": {"hidden": (8, 8), "clip": float("inf"), "floor": float("nan")}}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "runs" / "one [1]"


def writer(folder, settings=SETTINGS, tensorboard=False, **options):
    return RunWriter(folder, settings, tensorboard=tensorboard, **options)


def save_steps(run, *steps):
    for step in steps:
        run.save(step, {"w": np.full(3, step)}, {"note": "kept"})


def file_of(folder, step):
    return folder / "checkpoints" / f"step-{step:012d}.safetensors"


def saved_steps(folder):
    return sorted(Checkpoint(path).info["step"] for path in (folder / "checkpoints").glob("*.safetensors"))


def test_a_new_run_records_settings_and_versions(folder):
    with writer(folder):
        reader = RunFolder(folder)
        assert reader.settings["agent"]["hidden"] == [8, 8]
        assert (reader.latest(), reader.metrics(), reader.evaluations()) == (None, [], [])
        with pytest.raises(UsageError, match=r"no best\.safetensors"):
            reader.best()
    recorded = json.loads((folder / "run.json").read_text())
    assert (recorded["format_version"], recorded["versions"]["numpy"]) == (2, np.__version__)
    assert len(recorded["versions"]) == 9


def test_the_last_checkpoints_and_the_best_are_kept(folder):
    with writer(folder, keep=2) as run:
        save_steps(run, 9, 10, 2**33, 10**12)
        run.save_best(9, {"w": np.zeros(1)}, {"score": 1})
        run.save_best(10, {"w": np.ones(1)}, {"score": 2})
    assert saved_steps(folder) == [2**33, 10**12]
    assert RunFolder(folder).latest().info == {"note": "kept", "step": 10**12}
    assert RunFolder(folder).latest().arrays()["w"].tolist() == [10**12] * 3
    assert RunFolder(folder).best().info == {"score": 2, "step": 10}


def test_a_damaged_checkpoint_is_skipped_aloud_and_all_damaged_is_an_error(folder, caplog):
    with writer(folder) as run:
        save_steps(run, 1, 2)
    change_byte(file_of(folder, 2), -1)
    assert RunFolder(folder).latest().info["step"] == 1
    assert [record.name for record in caplog.records if file_of(folder, 2).name in record.message] == ["jaxrl"]
    file_of(folder, 1).write_bytes(b"")
    with pytest.raises(DamagedCheckpoint, match="Every checkpoint"):
        RunFolder(folder).latest()


@pytest.mark.parametrize("next_step", [15, 20, 40])
def test_damaged_files_are_kept_and_push_nothing_out(folder, next_step, caplog):
    with writer(folder) as run:
        save_steps(run, 10, 20, 30)
    for step in (20, 30):
        change_byte(file_of(folder, step), -1)
    damaged = {file_of(folder, step).read_bytes() for step in (20, 30)}
    with writer(folder, keep=2) as run:
        save_steps(run, next_step)
    assert saved_steps(folder) == [10, next_step]
    assert {path.read_bytes() for path in (folder / "checkpoints").glob("*.damaged-*")} == damaged
    assert caplog.text.count("It is kept as") == 2


def test_a_reader_follows_a_trainer_that_prunes_under_it(folder, monkeypatch):
    with writer(folder, keep=1) as run:
        save_steps(run, 1)
        reader = RunFolder(folder)

        def stale_listing():
            monkeypatch.undo()
            save_steps(run, 2)
            return [file_of(folder, 1)]

        monkeypatch.setattr(reader, "_newest_first", stale_listing)
        assert reader.latest().info["step"] == 2


def test_a_full_disk_loses_nothing_that_was_saved(folder):
    with writer(folder, keep=1) as run:
        run.log(1, {"loss": 1})
        save_steps(run, 1)
        with pytest.raises(OSError, match=file_of(folder, 2).name), full_disk(30):
            save_steps(run, 2)
        with pytest.raises(OSError, match=r"metrics\.jsonl"), full_disk(30):
            run.log(2, {"loss": 2})
        run.log(3, {"loss": 3})
    assert list((folder / "checkpoints").iterdir()) == [file_of(folder, 1)]
    assert run.metrics() == [{"step": 1, "loss": 1}, {"step": 3, "loss": 3}]


RUN = Description(
    agent="mine", keywords={"hidden": (8, 8), "floor": float("nan")}, env={}, spaces={}, seed=0, further={}
)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"seed": 1}, "seed=0, but now it is 1"),
        ({"keywords": RUN.keywords | {"hidden": [8]}}, r"keywords\.hidden=\[8, 8\], but now it is \[8\]"),
        ({"keywords": {"hidden": (8, 8)}}, "floor=nan, but now it is not set"),
    ],
)
def test_changed_settings_are_refused(folder, changed, message):
    with open_writer(folder, RUN, tensorboard=False) as run:
        save_steps(run, 1)
    before = contents(folder)
    with pytest.raises(UsageError, match=message):
        open_writer(folder, RUN.replace(**changed))
    assert contents(folder) == before


def test_a_new_setting_is_accepted_and_held_to_once_the_run_has_saved_with_it(folder):
    with open_writer(folder, RUN, tensorboard=False) as run:
        save_steps(run, 1)
    before = contents(folder)
    open_writer(folder, RUN.replace(keywords=RUN.keywords | {"added": 3})).close()  # As if its checkpoint did not fit.
    assert contents(folder) == before
    with open_writer(folder, RUN.replace(keywords=RUN.keywords | {"added": 1})) as run:
        save_steps(run, 2)
    with pytest.raises(UsageError, match="added=1, but now it is 2"):
        open_writer(folder, RUN.replace(keywords=RUN.keywords | {"added": 2}))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("thesis.tex", "years of work", "run"),
        ("run.json", '{"settings": {}, "format_version": 1}', "not a run folder"),
        ("run.json", '{"format": "jaxrl run", "format_v', "not a run folder"),
        ("run.json", '{"format": "jaxrl run", "format_version": 3}', "Upgrade"),
    ],
)
@pytest.mark.parametrize("opener", [RunFolder, writer])
def test_a_folder_of_something_else_is_refused_untouched(tmp_path, opener, name, text, message):
    (tmp_path / name).write_text(text)
    before = contents(tmp_path)
    with pytest.raises(UsageError, match=message):
        opener(tmp_path)
    with pytest.raises(UsageError, match="is a file"):
        opener(tmp_path / name)
    with pytest.raises(UsageError, match="folder"):
        opener(tmp_path / name / "below")
    assert contents(tmp_path) == before


def test_bad_arguments_create_nothing(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    for options, message in [
        ({"keep": 0}, "keep"),
        ({"settings": {"f": len}}, "len"),
        ({"tensorboard": True}, "extra"),
    ]:
        with pytest.raises(UsageError, match=message):
            writer(folder, **options)
    with pytest.raises(UsageError, match="There is no folder"):
        RunFolder(folder)
    with writer(folder, tensorboard=None) as run:
        run.log(1, {"loss": 1})
    assert not (folder / "tensorboard").exists()


def test_a_half_created_folder_is_accepted(tmp_path):
    (tmp_path / ".jaxrl.lock").touch()
    (tmp_path / ".run.json.0a1b2c3d.partial").write_text('{"for')
    writer(tmp_path).close()
    assert set(contents(tmp_path)) - {".jaxrl.lock"} == {"run.json"}


def test_one_writer_at_a_time(folder):
    with writer(folder) as first:
        for _ in range(2):  # A refusal must not release the first writer's lock.
            with pytest.raises(UsageError, match="Another run is writing"):
                writer(folder)
    with pytest.raises(UsageError, match="closed"):
        first.log(1, {})
    writer(folder).close()


TRAINER = """
import os, sys, numpy as np
from jaxrl.runs.folder import RunWriter

def wait(*_):
    print("waiting", flush=True)
    sys.stdin.read()
    os._exit(0)

run = RunWriter(sys.argv[1], {}, tensorboard=False)
run.log(1, {"loss": 1})
run.save(1, {"w": np.ones(3)}, {})
run.log(2, {"loss": 2})
if os.fork() == 0:  # An environment's worker, which outlives the trainer.
    wait()
os.replace = wait
run.save(2, {"w": np.ones(3)}, {})
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
@pytest.mark.slow
def test_a_second_process_is_refused_until_the_first_is_killed(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", TRAINER, folder], text=True, **pipes) as trainer:
        assert trainer.stdout.readline().startswith("waiting")
        assert "\n" in trainer.stdout.readline()
        before = contents(folder / "checkpoints")
        assert len(before) == 2
        with pytest.raises(UsageError, match="Another run is writing"):
            writer(folder, {})
        assert contents(folder / "checkpoints") == before

        trainer.kill()
        trainer.wait()
        with writer(folder, {}) as run:
            run.rewind(run.latest().info["step"])
    assert list((folder / "checkpoints").iterdir()) == [file_of(folder, 1)]
    assert run.metrics() == [{"step": 1, "loss": 1}]


def test_metrics_become_scalars_or_histograms_in_strict_json(folder):
    scalars = {"int": 2**60 + 1, "one": np.array([2.5]), "batch": np.arange(4), "column": np.array([[1.0], [2.0]])}
    scalars |= {"half": jnp.bfloat16(0.5), "nan": np.nan, "inf": np.array([np.inf, 1]), "empty": np.zeros(0)}
    histograms = {"grid": np.arange(60).reshape(2, 30), "flat": np.full((2, 2), 1e30), "bad": np.full((2, 2), np.nan)}
    with writer(folder) as run:
        run.log(np.int64(5), scalars | {"step": 0})
        run.log(6, histograms)
        run.log_evaluation(6, {"returns": np.array([1.0, np.nan]), "mean_return": np.float32(1)})
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    first, second = rows = [json.loads(line, parse_constant=pytest.fail) for line in lines]
    assert rows == run.metrics()
    finite = {"step": 5, "int": 2**60 + 1, "one": 2.5, "batch": 1.5, "column": 1.5, "half": 0.5}
    assert first == finite | dict.fromkeys(["nan", "inf", "empty"])
    assert second["grid"] == {"counts": [2] * 30, "edges": pytest.approx(np.linspace(0, 59, 31))}
    assert second["flat"] == {"counts": [4], "edges": [1e30, 1e30]}
    assert second["bad"] == {"counts": [], "edges": [], "non_finite": 4}
    assert run.evaluations() == [{"step": 6, "returns": [1.0, None], "mean_return": 1.0}]


def test_resuming_leaves_no_duplicate_or_torn_rows(folder):
    with writer(folder) as run:
        for step in (1, 2, 3):
            run.log(step, {"attempt": 1})
            run.log_evaluation(step, {})
    with (folder / "metrics.jsonl").open("a") as file:
        file.write('{"step":4,"att')
    assert len(RunFolder(folder).metrics()) == 3
    with writer(folder) as run:
        run.log(4, {"attempt": 2})
        assert len(run.metrics()) == 4
        run.rewind(2)
        run.log(3, {"attempt": 3})
    assert [(row["step"], row["attempt"]) for row in run.metrics()] == [(1, 1), (2, 1), (3, 3)]
    assert run.evaluations() == [{"step": 1}, {"step": 2}]


def test_a_damaged_line_is_skipped_aloud(folder, caplog):
    writer(folder).close()
    (folder / "metrics.jsonl").write_bytes(b'{"step":1}\n\xff\0\0\n{"step":3}\n')
    assert RunFolder(folder).metrics() == [{"step": 1}, {"step": 3}]
    assert "line 2" in caplog.text


def read_events(path):
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    with path.open("rb") as file:
        while length := file.read(8):
            assert file.read(4) == struct.pack("<I", masked_crc32c(length))
            event = file.read(*struct.unpack("<Q", length))
            assert file.read(4) == struct.pack("<I", masked_crc32c(event))
            yield Event.FromString(event)


def test_tensorboard_events_read_back(folder):
    pytest.importorskip("tensorboardX")
    with writer(folder, tensorboard=None) as run:
        run.log(2**33, {"a/loss": 0.25, "nan": np.nan, "q": np.arange(60).reshape(2, 30), "bad": [[np.nan] * 2]})
    with writer(folder, tensorboard=True) as run:
        run.rewind(10)
        run.log_evaluation(20, {"mean_return": 3.0, "returns": [2.0, 4.0]})
    first, second = (list(read_events(path)) for path in sorted((folder / "tensorboard").iterdir()))

    loss, q = first[-1].summary.value
    assert (first[-1].step, loss.tag, loss.simple_value) == (2**33, "a/loss", 0.25)
    assert (q.tag, q.histo.min, q.histo.max, q.histo.num, list(q.histo.bucket)) == ("q", 0, 59, 60, [2] * 30)
    _, restart, evaluation = second
    assert (restart.step, restart.session_log.status) == (11, restart.session_log.START)
    assert [(value.tag, value.simple_value) for value in evaluation.summary.value] == [("evaluation/mean_return", 3)]
