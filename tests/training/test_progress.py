import re
import sys
import types

import pytest

from jaxrl.training.progress import Progress, in_notebook


def follow(progress, runs, reached):
    with progress.group(runs, 0, 1000):
        for steps in reached:
            progress.update(steps, steps / 10)


def test_a_log_gets_plain_lines(capsys):
    follow(Progress(1, enabled=True), 1, [100, 1000])
    out, err = capsys.readouterr()
    first, last = err.splitlines()
    assert (out, first) == ("", "step 100/1,000  return 10") and last.startswith("step 1,000/1,000  return 100")


def test_a_terminal_gets_one_line_for_all_the_groups(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "120")
    progress = Progress(3, enabled=True)
    follow(progress, 2, [1000])
    follow(progress, 1, [1000])
    err = capsys.readouterr().err
    assert err.count("\n") == 1
    assert re.search(r" 67%[^\r]*runs 1-2 of 3.*100%[^\r]*run 3 of 3", err)


def test_a_run_that_ends_early_says_so(capsys):
    follow(Progress(1, enabled=True), 1, [100, 200])
    assert capsys.readouterr().err.splitlines()[-1] == "step 200/1,000  return 20  stopped"


def test_it_can_be_silent(capsys):
    follow(Progress(1, enabled=False), 1, [100, 1000])
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("shell", "expected"), [(None, False), (object(), False), (types.SimpleNamespace(kernel=object()), True)]
)
def test_only_a_running_kernel_is_a_notebook(shell, expected, monkeypatch):
    """A script that merely imports ipykernel must still be ended by Ctrl-C."""
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    assert in_notebook() is expected
