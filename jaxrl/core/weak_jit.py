"""Compiled programs that go when their agent does."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import jax

from jaxrl.cpu import threefry
from jaxrl.cpu.platform import Program


class WeakJit:
    """`jax.jit` that does not keep its static arguments alive, and drops its programs when one of them goes.

    `jax.jit` holds static arguments, and what it compiled for them, for as long as the function lives. On a CPU each
    program takes hundreds of memory maps, and Linux allows a process about 65,000.

    Args:
        function: What to compile.
        static: How many leading arguments are static. Each is an int, or an object such as an agent, which is told
            from others by identity.
        donate: The position of an argument whose buffers the program may reuse.
        tuned: Whether to compile with the platform's options. Such a program cannot be called inside another.
    """

    def __init__(
        self, function: Callable[..., Any], *, static: int = 1, donate: int | None = None, tuned: bool = False
    ) -> None:
        self._function, self._static = function, static
        self._jit: Callable[..., Any] = Program if tuned else jax.jit
        self._donated = () if donate is None else (donate - static,)
        self._programs: dict[tuple, Any] = {}

    def __call__(self, *args: Any) -> Any:
        with threefry.as_one_kernel():
            static, traced = self._split(args)
            return self._program(static)(*traced)

    def trace(self, *args: Any) -> Any:
        static, traced = self._split(args)
        return self._program(static).trace(*traced)

    def lower(self, *args: Any) -> Any:
        with threefry.as_one_kernel():
            return self.trace(*args).lower()

    def eval_shape(self, *args: Any) -> Any:
        static, traced = self._split(args)
        return self._program(static).eval_shape(*traced)

    def _split(self, args: tuple) -> tuple[tuple, tuple]:
        return args[: self._static], args[self._static :]

    def _program(self, static: tuple) -> Any:
        key = tuple(x if isinstance(x, int) else id(x) for x in static)
        if key not in self._programs:
            forget = functools.partial(self._programs.pop, key)  # The dead reference serves as pop's default.
            held = [x if isinstance(x, int) else weakref.ref(x, forget) for x in static]

            def bound(*traced: Any) -> Any:
                return self._function(*(x if isinstance(x, int) else x() for x in held), *traced)

            bound.__name__ = bound.__qualname__ = self._function.__name__
            self._programs[key] = self._jit(bound, donate_argnums=self._donated)
        return self._programs[key]
