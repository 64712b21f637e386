"""Shows how a run or a sweep is going: one bar on a terminal or in a notebook, plain lines elsewhere."""

import contextlib
import shutil
import sys
import time
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

_LAYOUT = "{percentage:3.0f}%|{bar}| {desc}"


def in_notebook() -> bool:
    """Whether a Jupyter kernel is running this code."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class _Lines:
    """Plain lines on stderr, for a log file."""

    seconds_between = 5.0

    def show(self, done: float, text: str) -> None:
        with contextlib.suppress(OSError):  # Nobody reads the pipe any more, which is no reason to stop training.
            print(text, file=sys.stderr, flush=True)

    def close(self) -> None:
        pass


class _TerminalBar:
    """A bar on stderr."""

    seconds_between = 0.1

    def __init__(self, done: float) -> None:
        columns, rows = shutil.get_terminal_size()  # tqdm's own guess hides the bar where the size is 0.
        self._bar = tqdm(desc="compiling", initial=done, total=1, bar_format=_LAYOUT, ncols=columns - 1, nrows=rows)

    def show(self, done: float, text: str) -> None:
        self._bar.n = done
        self._bar.set_description_str(text)

    def close(self) -> None:
        self._bar.close()


class _NotebookBar:
    """One text output that is replaced in place. It needs no widgets, and what the cell prints cannot split it."""

    seconds_between = 0.2

    def __init__(self, ipython: Any, done: float) -> None:
        self._output = ipython.display.display(self._data(done, "compiling"), raw=True, display_id=True)

    def show(self, done: float, text: str) -> None:
        self._output.update(self._data(done, text), raw=True)

    def close(self) -> None:
        pass

    @staticmethod
    def _data(done: float, text: str) -> dict[str, str]:
        return {"text/plain": tqdm.format_meter(done, 1, 0, prefix=text, bar_format=_LAYOUT.replace("bar", "bar:20"))}


class Progress:
    """Reports the return, the steps per second and the time left, for `runs` runs that advance in groups."""

    def __init__(self, runs: int, *, enabled: bool) -> None:
        self.said: set[str] = set()  # The warnings given so far, which all of a sweep's runs share.
        self._runs, self._enabled, self._finished = runs, enabled, 0
        self._view: _Lines | _TerminalBar | _NotebookBar | None = None
        self._shown_at = -float("inf")

    @contextlib.contextmanager
    def group(self, runs: int, start: int, total: int) -> Iterator[None]:
        """Follows the next `runs` runs from step `start` to step `total`. It says so if they stop short."""
        self._group, self._steps, self._total, self._return = runs, start, total, "-"
        self._first_chunk: tuple[float, int] | None = None
        if self._enabled and self._view is None:
            self._view = _view(self._done())
        try:
            yield
        finally:
            if self._view and self._first_chunk and self._steps < total:
                self._view.show(self._done(), f"{self._position()}  stopped")
            self._finished += runs
            if self._finished >= self._runs:
                self.close()

    def update(self, steps: int, mean_return: float | None) -> None:
        """Called after each chunk. The rate is counted from a group's first, which includes compilation."""
        now, self._steps = time.monotonic(), steps
        self._first_chunk = self._first_chunk or (now, steps)
        self._return = self._return if mean_return is None else f"{mean_return:.4g}"
        if self._view is None or (now - self._shown_at < self._view.seconds_between and steps < self._total):
            return
        text, self._shown_at = self._position(), now
        if steps > self._first_chunk[1] and now > self._first_chunk[0]:
            rate = self._group * (steps - self._first_chunk[1]) / (now - self._first_chunk[0])
            left = (1 - self._done()) * self._runs * self._total / rate
            text += f"  {rate:,.0f} steps/s  {tqdm.format_interval(left)} left"
        self._view.show(self._done(), text)

    def close(self) -> None:
        """Leaves the bar as it stands."""
        if self._view:
            self._view.close()

    def _done(self) -> float:
        return (self._finished + self._group * self._steps / self._total) / self._runs

    def _position(self) -> str:
        text = f"step {self._steps:,}/{self._total:,}  return {self._return}"
        if self._group == self._runs:
            return text + f" (mean of {self._runs} runs)" * (self._runs > 1)
        first, last = self._finished + 1, self._finished + self._group
        return f"{f'runs {first}-{last}' if first < last else f'run {first}'} of {self._runs}  {text}"


def _view(done: float) -> _Lines | _TerminalBar | _NotebookBar:
    if in_notebook():
        return _NotebookBar(sys.modules["IPython"], done)
    return _TerminalBar(done) if sys.stderr.isatty() else _Lines()
