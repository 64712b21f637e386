"""The persistent compilation cache."""

import os
import subprocess
import sys
import time

import pytest

from jaxrl.cli.cache import MAX_DAYS, processor, prune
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
def test_a_second_process_reads_the_cache_and_a_damaged_entry_is_compiled_again(tmp_path):
    assert hits(tmp_path) == 0
    assert hits(tmp_path) == len(entries(tmp_path)) > 0
    for path in entries(tmp_path):
        path.write_bytes(b"damaged")
    assert python(tmp_path, "-c", SCRIPT, 1).stdout == "0\n"


@pytest.mark.parametrize(("bound", "kept"), [(-1, "abc"), (30, "abc"), (29, "ab"), (9, "")])
def test_pruning_deletes_what_is_too_old_and_then_the_oldest(bound, kept, tmp_path):
    for name, days in {"b": 1, "d": MAX_DAYS + 1, "a": 0, "c": MAX_DAYS - 1}.items():
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (time.time(), time.time() - days * 86_400))
    prune(tmp_path, bound)
    assert "".join(sorted(os.listdir(tmp_path))) == kept


def test_a_command_prunes_to_the_given_bound_and_leaves_jaxs_eviction_off(tmp_path):
    (folder := tmp_path / "jaxrl" / processor()).mkdir(mode=0o700, parents=True)
    (folder / "large").write_bytes(bytes(101))
    hits(tmp_path, JAX_COMPILATION_CACHE_MAX_SIZE="100")
    assert sorted(folder.iterdir()) == entries(tmp_path) != []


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
