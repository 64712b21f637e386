"""The persistent compilation cache."""

import os
import subprocess
import sys
import warnings

import pytest

from jaxrl.cli import cache_repair
from jaxrl.cli.cache import processor
from jaxrl.cli.main import main
from tests.training.support import ROOT

SCRIPT = """
import sys, jax
from jaxrl.cli.cache import use_compilation_cache
use_compilation_cache()
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
assert all(jax.jit(lambda x: x * n)(1.0) == n for n in range(2, 2 + int(sys.argv[1])))
print(sum(event.endswith("cache_hits") for event in events))
"""


def python(cache, *arguments, **variables):
    environment = {name: x for name, x in os.environ.items() if "_CACHE_" not in name}
    environment |= {"XDG_CACHE_HOME": str(cache), "PYTHONPATH": str(ROOT)} | variables
    done = subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def hits(cache, programs=1, **variables):
    done = python(cache, "-c", SCRIPT, programs, **variables)
    assert "Warning" not in done.stderr
    return int(done.stdout)


def entries(cache):
    return sorted(cache.glob("jaxrl/*/*-cache"))


@pytest.mark.slow
def test_a_second_process_reads_the_cache_and_a_damaged_entry_is_replaced(tmp_path):
    assert hits(tmp_path) == 0
    assert hits(tmp_path) == len(entries(tmp_path)) > 0
    for path in entries(tmp_path):
        path.write_bytes(b"damaged")
    assert hits(tmp_path) == 0
    assert hits(tmp_path) == len(entries(tmp_path)) > 0


def test_jax_names_its_files_and_words_its_warning_as_the_repairs_expect(tmp_path):
    script = "import jax; jax.jit(abs)(1.0)"
    own = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_COMPILATION_CACHE_MAX_SIZE": "1000000"}
    own["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    python(tmp_path, "-c", script, **own)
    files = sorted(tmp_path.glob("jit_abs-*"))
    assert [path.name[-6:] for path in files] == ["-atime", "-cache"], "Update cli/cache_repair.py to JAX's file names."
    files[0].unlink()
    cache_repair.complete_entries(tmp_path)
    assert files[0].exists()
    files[1].write_bytes(b"damaged")
    failures = [x[:2] for x in cache_repair._FAILURE.findall(python(tmp_path, "-c", script, **own).stderr)]
    assert ("reading", "jit_abs") in failures, "Update cli/cache_repair.py to the text of JAX's warning."


def test_a_command_leaves_warnings_as_it_found_them(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxrl.cli.export.run", lambda arguments: cache_repair.recover_quietly(tmp_path))
    before = warnings.showwarning, list(warnings.filters)
    assert main(["export"]) == 0
    assert (warnings.showwarning, warnings.filters) == before


def test_the_cache_is_bounded(tmp_path):
    hits(tmp_path, 20, JAX_COMPILATION_CACHE_MAX_SIZE="10000")
    assert 0 < sum(path.stat().st_size for path in entries(tmp_path)) <= 10_000
    script = f"{SCRIPT}print(jax.config.jax_compilation_cache_max_size)"
    assert python(tmp_path, "-c", script, 0).stdout.split()[-1] == str(256 * 2**20)


@pytest.mark.parametrize(
    "obstacle",
    [
        pytest.param("turned off", marks=pytest.mark.exhaustive),
        pytest.param("a file", marks=pytest.mark.exhaustive),
        "writable by others",
    ],
)
def test_commands_work_without_a_cache(obstacle, tmp_path):
    if obstacle == "a file":
        (tmp_path / "jaxrl").touch()
    if obstacle == "writable by others":
        (tmp_path / "jaxrl" / processor()).mkdir(parents=True)
        (tmp_path / "jaxrl" / processor()).chmod(0o777)
    assert hits(tmp_path, JAX_ENABLE_COMPILATION_CACHE=str(obstacle != "turned off")) == 0
    assert entries(tmp_path) == []


def test_processors_with_other_instructions_share_no_folder(tmp_path):
    def name(text):
        (tmp_path / "cpuinfo").write_text(text)
        return processor(tmp_path / "cpuinfo")

    assert name("cpu MHz : 1\nflags : avx2\n") == name("cpu MHz : 2\nflags : avx2\n") != name("flags : avx2 avx512f\n")


@pytest.mark.slow
def test_train_fills_the_cache_and_the_library_does_not(tmp_path):
    python(tmp_path, "-c", "import jaxrl as rl; rl.agents, rl.train; import jax; jax.jit(lambda x: x + 1)(1)")
    assert not (tmp_path / "jaxrl").exists()
    python(tmp_path, "-m", "jaxrl", "train", "a2c", "jaxrl/CartPole-v1", "--steps", 10, "--out", tmp_path / "run")
    assert any("chunk" in path.name for path in entries(tmp_path))
