import json

import pytest

import jaxrl as rl
from tests.bench.support import result, row


def test_the_table_shows_rates_and_spells_out_control_characters():
    text = str(result(row("a\x1b[2J\nb"), row("ppo", mode="train", batch_size=16, steps=2048), device="\x07"))
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert r"a\x1b[2J\nb jit 1 256 1.5 s 2 ms 20% 500 50 25.0% 3 MB program -" in lines
    assert "ppo 16 1.5 s 2 ms 20% 1,020,000 50 25.0% 3 MB program" in lines
    assert lines[0] == r"device: \x07, jax: 0.10.2"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_result_reads_back(tmp_path, encoding):
    path, saved = tmp_path / "a.json", result(row(), row(mode="eager", memory_bytes=None, memory_source=None))
    saved.save(path)
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert rl.bench.load(path) == saved


def test_a_result_from_before_the_check_is_read(tmp_path):
    (tmp_path / "a.json").write_text(changed(rows=[{k: x for k, x in vars(row()).items() if k != "difference"}]))
    assert rl.bench.load(tmp_path / "a.json") == result(row())


def test_the_picture_has_each_speed_and_its_share_and_says_what_ran():
    rows = [row(batch_size=512), row(difference=0.002), row(mode="eager"), row(mode="vmap", members=4, steps=4)]
    rows += [row(mode="vmap", members=4, batch_size=512), row("ppo", mode="train", batch_size=16, steps=2048)]
    figure = result(*rows, device="H100 $x$", path="plain XLA").plot()
    speeds, shares = ([ax.lines[0].get_xydata().tolist() for ax in half] for half in (figure.axes[:3], figure.axes[3:]))
    assert speeds == [[[256, 128_000], [512, 256_000]], [[1, 500], [4, 2000]], [[16, 1_024_000]]]
    assert shares[1] == [[1, 0.25], [4, 0.25]]
    assert "on H100 $x$" in figure.get_suptitle()
    assert "Path: plain XLA" in figure.get_supxlabel() and "up to 2.0e-03" in figure.get_supxlabel()
    assert len(result(rows[-1]).plot().axes) == 2


def changed(**changes):
    return json.dumps(result(row()).as_json() | changes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not JSON"),
        ("[" * 100_000, "is not JSON"),
        (changed()[:-9], "is not JSON"),
        ('{"mean_return": 1}', "not a result of jaxrl bench"),
        (changed(format_version=2), "format version 2"),
        (changed(matmul_rate=0), "positive matmul_rate"),
        (changed(rows=[{"name": "x"}]), "Row 1 of .* has no mode"),
        (changed(rows=[vars(row()) | {"median_seconds": float("nan")}]), "Row 1 .* median_seconds must be a finite"),
        (changed(rows=[vars(row()) | {"flops": 10**400}]), "Row 1 .* is damaged"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_files(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(rl.UsageError, match=message):
        rl.bench.load(tmp_path / "a.json")


def test_a_verdict_needs_a_ratio_beyond_noise_and_quartiles_apart():
    before = result(row("a"), row("b"), row("c", spread=0.001), row("d", spread=0.9), row("e", steps=10), row("gone"))
    after = result(
        row("a", 0.001, compile_seconds=3.0, memory_bytes=1_500_000),
        row("b", 0.004, memory_source="device"),
        row("c", 0.0019, spread=0.001),
        row("d", 0.001),
        row("e", 0.004, steps=20),
        rate=4e11,
        jax="0.12.1",
    )
    comparison = rl.bench.compare(before, after)
    assert [x["verdict"] for x in comparison.rows] == ["faster", "slower", "unclear", "unclear", "unclear"]
    assert [x["speedup"] for x in comparison.rows] == pytest.approx([2, 0.5, 20 / 19, 2, 1])
    assert [(x["compile_ratio"], x["memory_ratio"]) for x in comparison.rows[:2]] == [(2, 0.5), (1, None)]
    assert comparison.notes == [
        "jax differs: 0.10.2, then 0.12.1.",
        "The device's matmul rate changed by 2.00x.",
        "Cases that only the first result has: 1.",
    ]


def test_results_that_cannot_be_paired():
    with pytest.raises(rl.UsageError, match="no case in common"):
        rl.bench.compare(result(row()), result(row(batch_size=1)))
    with pytest.raises(rl.UsageError, match=r"second result has the case .* twice"):
        rl.bench.compare(result(row()), result(row(), row()))
