"""Shows how a run is going: one bar on a terminal or in a notebook, plain lines elsewhere."""

import shutil
import sys
import time

from tqdm import tqdm

_SECONDS_BETWEEN_LINES = 5.0


def in_notebook() -> bool:
    """Whether a Jupyter kernel is running this code."""
    return "ipykernel" in sys.modules


class Progress:
    """Reports the return, the steps per second and the time left, on stderr."""

    def __init__(self, start: int, total: int, *, runs: int, enabled: bool) -> None:
        self._total, self._runs, self._enabled, self._return = total, runs, enabled, "-"
        self._origin: tuple[float, int] | None = None
        self._printed = -float("inf")
        self._bar = None
        if enabled and (sys.stderr.isatty() or in_notebook()):
            columns, rows = shutil.get_terminal_size()  # tqdm's own guess hides the bar where the size is 0.
            layout = "{percentage:3.0f}%|{bar}| {desc}"
            self._bar = tqdm(
                desc="compiling", initial=start, total=total, bar_format=layout, ncols=columns - 1, nrows=rows
            )

    def update(self, steps: int, mean_return: float | None) -> None:
        """Called after each chunk. The rate is counted from the first, which includes compilation."""
        now = time.monotonic()
        self._origin = self._origin or (now, steps)
        self._return = self._return if mean_return is None else f"{mean_return:.4g}"
        text = f"step {steps:,}/{self._total:,}  return {self._return}"
        text += f" (mean of {self._runs} runs)" if self._runs > 1 else ""
        if steps > self._origin[1] and now > self._origin[0]:
            rate = (steps - self._origin[1]) / (now - self._origin[0])
            text += f"  {rate * self._runs:,.0f} steps/s  {tqdm.format_interval((self._total - steps) / rate)} left"
        if self._bar is not None:
            self._bar.set_description_str(text, refresh=False)
            self._bar.update(steps - self._bar.n)
        elif self._enabled and (now - self._printed >= _SECONDS_BETWEEN_LINES or steps == self._total):
            self._printed = now
            print(text, file=sys.stderr, flush=True)

    def close(self) -> None:
        """Leaves the bar as it stands."""
        if self._bar is not None:
            self._bar.close()
