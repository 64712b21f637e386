"""When kernels are used, and that it is said when they are not."""

import importlib.util
import logging
import platform
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.cpu.kernels import sharing, support
from tests.cpu.kernels.support import machine_for

X = np.ones((50, 50), np.float32)


def kernels():
    return rl.jit(lambda x: x @ x).lower(X).as_text().count("@jaxrl_")


@pytest.fixture
def checked_anew():
    machine_for()
    support._checked.cache_clear()
    yield
    support._checked.cache_clear()


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="kernels are for Linux on x86")
def test_they_are_on_with_the_extra_and_one_switch_turns_them_off(monkeypatch):
    monkeypatch.delenv(support.SWITCH, raising=False)
    assert support.support().path.startswith("jaxrl's kernels for AVX")
    assert kernels() == (jax.default_backend() == "cpu")
    monkeypatch.setenv(support.SWITCH, "0")
    assert (kernels(), support.support().path) == (0, "plain XLA, since JAXRL_KERNELS=0")
    monkeypatch.setenv(support.SWITCH, "off")
    with pytest.raises(rl.UsageError, match="JAXRL_KERNELS is 'off'"):
        kernels()


@pytest.mark.parametrize(
    ("target", "value", "reason"),
    [
        ("jaxrl.cpu.kernels.support._FFI_VERSIONS", set(), "have not been checked with version"),
        ("jaxrl.cpu.kernels.machine.host_features", lambda: frozenset({"fma"}), "lacks AVX2"),
        ("jaxrl.cpu.kernels.support.np.einsum", lambda *_: 0, "wrong result in their self-test"),
    ],
)
def test_an_unchecked_machine_gets_plain_xla_and_a_warning(target, value, reason, checked_anew, monkeypatch, caplog):
    monkeypatch.setattr(target, value)
    with caplog.at_level(logging.WARNING, "jaxrl"):
        assert kernels() == 0
    assert reason in caplog.text and reason in support.support().path


def test_without_the_extra_it_is_named(checked_anew, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert (kernels(), support.support().path) == (0, "plain XLA, since jaxrl's kernels need the extra `cpu`")


def test_object_code_is_kept_in_the_cache_and_a_damaged_entry_is_built_again(tmp_path, monkeypatch):
    machine = machine_for()
    from jaxrl.cpu.kernels import objects
    from jaxrl.cpu.kernels.threads import Threads

    def code():
        return objects.recipe(["run"], lambda: written.append(1) or Threads(machine.version).module, frozenset())()

    monkeypatch.setattr(objects, "_path", lambda names: tmp_path / "entry")
    written = []
    first = code()
    assert (code(), len(written)) == (first, 1)
    (tmp_path / "entry").write_bytes((tmp_path / "entry").read_bytes()[:-9])
    assert (code(), len(written)) == (first, 2)


def test_a_run_keeps_to_the_faster_way_and_notices_when_that_changes(monkeypatch):
    now, trials = [0.0], sharing.Trials()
    monkeypatch.setattr(sharing, "perf_counter", lambda: now[0])

    def share_of_chunks_with_threads(seconds_with_threads):
        chosen = []
        for _ in range(100):
            changes = trials.changes
            with trials.timing(5):
                chosen.append(sharing.ALLOWED[1])
                assert len(chosen) == 1 or changes == (chosen[-1] != chosen[-2])
                now[0] += 5 * (seconds_with_threads if chosen[-1] else 1)
        return np.mean(chosen)

    assert share_of_chunks_with_threads(0.7) >= 0.95
    assert share_of_chunks_with_threads(1.3) <= 0.06
    assert share_of_chunks_with_threads(0.7) >= 0.6
    assert list(sharing.ALLOWED) == [1, 0]


def test_the_package_works_where_llvmlite_cannot_be_imported():
    script = """
import sys; sys.modules["llvmlite"] = None
import numpy as np, jaxrl as rl, jaxrl.cli.bench, jaxrl.cli.train
print(rl.jit(lambda x: x @ x)(np.ones((50, 50)))[0, 0], rl.bench.__name__)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "50.0 jaxrl.bench\n" and "kernels" not in done.stderr, done.stderr
