import json
import sys

import pytest

from jaxrl.bench import device
from jaxrl.cli import bench
from jaxrl.cli.main import main
from tests.bench.support import result, row


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_json_is_all_of_stdout_and_is_what_is_saved(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(device, "_MATRIX_SIZES", (8,))
    line = "bench --only klpenalty --members 2 --batch-sizes 4 --seconds 0.001 --json --out a.json"
    assert main(line.split()) == 0
    out, err = capsys.readouterr()
    printed = json.loads(out)
    assert printed == json.loads((tmp_path / "a.json").read_text())
    assert [(x["name"], x["mode"], x["members"], x["batch_size"]) for x in printed["rows"]] == [
        ("KLPenalty", "jit", 1, 4),
        ("KLPenalty", "vmap", 2, 4),
    ]
    assert "[2/2] KLPenalty, vmap over 2, batch 4" in err
    assert printed["system"]["path"] and all(x["difference"] < 1e-4 for x in printed["rows"])
    assert not (tmp_path / "bench.png").exists()


def test_a_failed_check_is_an_error_after_the_table_and_the_picture(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(bench, "suite", lambda: result(row(difference=0.5)))
    with pytest.raises(SystemExit, match="differ from the CPU's"):
        main(["bench"])
    assert "FAILED for SoftPG" in capsys.readouterr().out
    assert (tmp_path / "bench.png").read_bytes().startswith(b"\x89PNG")


def test_without_matplotlib_only_a_picture_that_was_asked_for_is_an_error(capsys, monkeypatch):
    monkeypatch.setattr(bench, "suite", lambda: result(row()))
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert main(["bench"]) == 0 and "There is no picture. Plotting" in capsys.readouterr().err
    assert main(["bench", "--picture", "a.svg"]) == 2 and not capsys.readouterr().out


def test_two_files_are_compared(capsys):
    result(row()).save("a.json")
    result(row(seconds=0.0005)).save("b.json")
    assert main(["bench", "--compare", "a.json", "b.json"]) == 0
    assert "SoftPG jit 1 256 2 ms 500 us 4.00x faster 1.00x 1.00x" in " ".join(capsys.readouterr().out.split())
    assert main(["bench", "--json", "--compare", "b.json", "a.json"]) == 0
    assert json.loads(capsys.readouterr().out)["rows"][0]["speedup"] == 0.25


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--only SoftGP", "Unknown case 'SoftGP'. Did you mean 'SoftPG'?"),
        ("--members 4,0", "members must be at least 1"),
        ("--batch-sizes big", "batch_sizes must be a whole number"),
        ("--only sac --members 4", "apply to objectives"),
        ("--out missing/a.json", "there is no folder missing"),
        ("--out .", "no regular file"),
        ("--picture a.txt", "--picture takes a file that ends in .png"),
        ("--picture missing/a.png", "there is no folder missing"),
        ("--compare a.json", "expected 2 arguments"),
        ("--compare a.json b.json", "Cannot read a.json"),
        ("--compare a.json b.json --full", "Drop --full"),
    ],
)
def test_bad_input_is_one_line_before_anything_is_timed(line, message, capsys):
    assert main(["bench", *line.split()]) == 2
    out, err = capsys.readouterr()
    assert not out and message in err and err.count("\n") == 1
