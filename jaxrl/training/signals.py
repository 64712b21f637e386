"""Holds Ctrl-C, SIGTERM and SIGHUP back until the run has reached a point where it can be saved."""

import contextlib
import os
import signal
import threading
from typing import Self

from jaxrl.envs.gym.handlers import Handlers
from jaxrl.training.progress import in_notebook

_HELD = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_WITH_OTHERS = set(_HELD[2:])
"""SIGHUP, which a terminal that closes sends twice, and systemd together with SIGTERM."""


class HeldSignals:
    """Inside the `with` block, a first signal is only noted. It is delivered when the block ends.

    A second interrupts whatever is running, for an environment that hangs, and a third is not handled at all. In a
    notebook, the first Ctrl-C is not delivered, so that the cell returns the run so far.

    Attributes:
        received: The signal that is waiting, if any.
    """

    def __enter__(self) -> Self:
        self.received: int | None = None
        self._forced = False
        held = _HELD if threading.current_thread() is threading.main_thread() else []
        self._handlers = Handlers([x for x in held if signal.getsignal(x) not in (signal.SIG_IGN, None)], self._note)
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        self._handlers.release()
        interrupted = self.received == signal.SIGINT
        if self.received and (not interrupted if self._forced else not error and not (interrupted and in_notebook())):
            signal.raise_signal(self.received)

    def __call__(self) -> bool:
        """Whether a signal is waiting."""
        return self.received is not None

    def _note(self, number: int, frame: object) -> None:
        if self.received is None:
            self.received = number
            with contextlib.suppress(OSError):  # Not through logging, whose stream may be in the middle of a write.
                os.write(2, b"\nStopping after this step. A second signal ends the run without waiting for it.\n")
        elif self.received in _WITH_OTHERS:
            self.received = number
        elif number not in _WITH_OTHERS:
            self.received, self._forced = number, True
            self._handlers.release()
            raise KeyboardInterrupt
