"""Whether kernels share their work with other threads just now. No result depends on it.

Sharing can make a program 1.5 times faster or 1.3 times slower, by how far apart the cores' caches lie and by what else
they are doing. Both change while a virtual machine runs. So training tries each way now and then, and takes the faster.
"""

import contextlib
import ctypes
import math
from collections.abc import Iterator
from time import perf_counter
from typing import Any

_USUAL: list[Any] = [1, 0]
ALLOWED = (ctypes.c_int64 * 2)(*_USUAL)
"""For a large program and for a small one. Each kernel reads its entry when it is called."""
_LONGEST_WAIT = 32


@contextlib.contextmanager
def sharing(allowed: bool) -> Iterator[None]:
    """For all programs of the process."""
    ALLOWED[:] = [allowed, allowed]
    try:
        yield
    finally:
        ALLOWED[:] = _USUAL


class Trials:
    """Chooses for each chunk of a run. The longer one way stays ahead, the less often the other is tried."""

    def __init__(self) -> None:
        self._seconds = {True: math.inf, False: math.inf}
        self._wait = self._left = 2
        self._last = True

    @property
    def changes(self) -> bool:
        """Whether the next chunk goes another way than the last. It may well be slower, so it should be short."""
        return self._next != self._last

    @contextlib.contextmanager
    def timing(self, rollouts: int) -> Iterator[None]:
        leader, is_trial = self._leader, not self._left
        chosen = self._last = self._next
        began = perf_counter()
        with sharing(chosen):
            yield
        self._seconds[chosen] = (perf_counter() - began) / max(rollouts, 1)
        if self._leader != leader:
            self._wait = self._left = 2
        elif is_trial:
            self._wait = self._left = min(4 * self._wait, _LONGEST_WAIT)
        else:
            self._left -= 1

    @property
    def _next(self) -> bool:
        return self._leader if self._left else not self._leader

    @property
    def _leader(self) -> bool:
        return self._seconds[True] <= self._seconds[False]
