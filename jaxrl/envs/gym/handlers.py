"""Signal handlers for this process alone. Workers import this, so it needs no JAX.

A simulator that an environment forks would inherit a plain handler, and then outlive `terminate()`.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterable
from typing import Any

_INSTALLED: list["Handlers"] = []
_FORKING = threading.local()


class Handlers:
    """Handles some signals until `release`. A forked child gets back the handlers that were there before."""

    def __init__(self, numbers: Iterable[int], handler: Callable[[int, Any], None]) -> None:
        self.replaced = {number: signal.signal(number, handler) for number in numbers}
        _INSTALLED.append(self)

    def release(self) -> None:
        """Releasing twice does nothing."""
        while self.replaced:
            signal.signal(*self.replaced.popitem())
        if self in _INSTALLED:
            _INSTALLED.remove(self)


class StepAbandoned(KeyboardInterrupt):
    """A signal ended the wait for a step that still runs. Python aborts if that step wakes while it shuts down."""


def _block() -> None:
    """Python forgets the signals that its handlers caught before a child was ready, so they must wait."""
    _FORKING.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [x for own in _INSTALLED for x in own.replaced])


def _unblock() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _FORKING.mask)


def _release_all() -> None:
    while _INSTALLED:
        _INSTALLED[-1].release()
    _unblock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_release_all)
