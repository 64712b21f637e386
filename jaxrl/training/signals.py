"""Holds Ctrl-C and SIGTERM back until the run has reached a point where it can be saved."""

import signal
import threading
from typing import Any, Self

from jaxrl.training.progress import in_notebook


class HeldSignals:
    """Inside the `with` block, a first signal is only noted. It is delivered when the block ends.

    A second is delivered at once, for an environment that hangs. In a notebook, the first Ctrl-C is not delivered
    at all, so that the cell returns the run so far.

    Attributes:
        received: The signal that is waiting, if any.
    """

    def __enter__(self) -> Self:
        self.received: int | None = None
        self._handlers: dict[int, Any] = {}
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        self._release()
        if self.received and error is None and not (self.received == signal.SIGINT and in_notebook()):
            signal.raise_signal(self.received)

    def _note(self, number: int, frame: object) -> None:
        self.received = number
        self._release()

    def _release(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())
