"""Under `jax.disable_jit()`, lets a debugger see numbers in a loss.

Even without `jit`, a loss is given tracers: to find its shapes, and to differentiate it. So each call is made once
more with plain arrays, and the other passes neither print nor stop at `breakpoint()`.
"""

import contextlib
from collections.abc import Iterator

import jax

from jaxrl.core.calls import Call, listening, muting, on_host


@contextlib.contextmanager
def with_numbers() -> Iterator[None]:
    """It does nothing while `jit` is on."""
    with contextlib.ExitStack() as stack:
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            stack.enter_context(muting(True))
            stack.enter_context(listening(_repeat))
        yield


def _repeat(call: Call) -> None:
    if jax.config.jax_disable_jit:  # type: ignore[attr-defined]  # A checksum of the agent is still traced with jit.
        on_host(_aloud, call)


def _aloud(call: Call) -> None:
    with muting(False), listening(None):
        call.loss(*call[1:])
