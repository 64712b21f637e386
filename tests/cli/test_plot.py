from xml.etree import ElementTree

import pytest
from matplotlib.figure import Figure

from jaxrl.cli.main import main
from tests.analysis.support import write_run


def test_each_environment_has_a_panel_with_its_seeds_pooled(tmp_path, monkeypatch, capsys):
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda self, *a, **k: (figures.append(self), save(self, *a, **k)))
    write_run(tmp_path / "a0", 10)
    write_run(tmp_path / "a1", 30, seed=1)
    write_run(tmp_path / "b", -8, env=r"$\Odd{$-v0")
    (write_run(tmp_path / "c", None, env="Empty-v0") / "diverged.txt").write_text("NaN")
    out = tmp_path / "new/figure.png"
    assert main(["plot", str(tmp_path), "--metric", "mean_return", "--out", str(out)]) == 0
    assert out.read_bytes().startswith(b"\x89PNG")
    drawn = {ax.get_title(): [list(line.get_ydata()) for line in ax.lines] for ax in figures[0].axes}
    assert drawn == {"CartPole-v1": [[10, 20]], r"$\Odd{$-v0": [[-4, -8]], "Empty-v0": []}
    assert f"{tmp_path / 'c'} diverged" in capsys.readouterr().err


def test_control_characters_in_names_stay_text_in_an_svg(tmp_path):
    write_run(tmp_path / "a", 1, agent="p\x01po", env="Cart\x1bPole")
    assert main(["plot", str(tmp_path), "--out", str(tmp_path / "curves.svg")]) == 0
    svg = (tmp_path / "curves.svg").read_text()
    assert ElementTree.fromstring(svg).tag.endswith("svg")
    assert r"p\x01po" in svg
    assert r"Cart\x1bPole" in svg


@pytest.mark.parametrize(
    ("flags", "message"), [(["--metric", "retrun"], "Did you mean 'return'"), (["--out", "run.json"], "ends in .png")]
)
def test_bad_flags_write_nothing(tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(write_run(tmp_path, 1))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    assert main(["plot", ".", *flags]) == 2
    assert message in capsys.readouterr().err
    assert {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()} == before
