"""A function is traced for each run, and compiled only if no recent trace was the same."""

import collections
import contextlib
import functools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax

from jaxrl.core import Tree
from jaxrl.cpu import finished
from jaxrl.programs.floats import floats_of, with_floats
from jaxrl.programs.key import key_of

_KEPT = 32
"""On a CPU each program takes hundreds of memory maps, and Linux allows a process about 65,000."""
_RECENT: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()


class Program:
    """`function(subject, *static, *arguments)`, for arguments with the shapes of those that it is first given.

    Args:
        function: What to compile.
        subject: An agent's floats become arguments, so agents that differ only in those share the program.
        static: Further leading arguments, such as the environment.
        donate: The position among the arguments of one whose buffers the program may reuse.
        options: The compiler's.
    """

    def __init__(
        self,
        function: Callable[..., Tree],
        subject: Any,
        *static: Any,
        donate: int | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self._function, self._subject, self._static = function, subject, static
        self._donated, self._options = () if donate is None else (donate + 1,), dict(options or {})
        self._floats = floats_of(subject)
        self._jitted: Any = None

    def __call__(self, *arguments: Tree) -> Tree:
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return self._function(self._subject, *self._static, *arguments)
        return self._shared(arguments)(self._floats, *arguments)

    def compiled(self, *arguments: Tree) -> Callable[..., Tree]:
        """For a call on another thread, which would not have this one's settings of JAX."""
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return self
        return functools.partial(self._shared(arguments).lower(self._floats, *arguments).compile(), self._floats)

    def _shared(self, arguments: tuple) -> Any:
        if self._jitted is None:
            jaxpr, results = self._traced(arguments)
            layouts = jax.tree.structure((self._floats, arguments)), jax.tree.structure(results)
            key = key_of(jaxpr), layouts, self._donated, key_of(self._options)
            found = _RECENT.pop(key, None) or jax.jit(
                _evaluating(jaxpr, layouts[1], self._function.__name__),
                donate_argnums=self._donated,
                compiler_options=self._options,
            )
            self._jitted = _RECENT[key] = found
            if len(_RECENT) > _KEPT:
                _RECENT.popitem(last=False)
        return self._jitted

    def _traced(self, arguments: tuple) -> tuple[Any, Tree]:
        def call(floats: Tree, *arguments: Tree) -> Tree:
            return self._function(with_floats(self._subject, floats), *self._static, *arguments)

        trace = jax.make_jaxpr(call, return_shape=True)
        if self._floats:
            with contextlib.suppress(Exception):  # A part needs a plain float. Any other fault is raised again below.
                return trace(self._floats, *arguments)
            self._floats = ()
        return trace(self._floats, *arguments)


def forget() -> None:
    """Every later program is compiled anew."""
    _RECENT.clear()


def _evaluating(jaxpr: Any, layout: Any, name: str) -> Callable[..., Tree]:
    """It holds the trace alone, and so keeps no agent or environment alive."""

    def evaluate(*arguments: Tree) -> Tree:
        return jax.tree.unflatten(layout, finished.run(jaxpr, jax.tree.leaves(arguments)))

    evaluate.__name__ = evaluate.__qualname__ = name
    return evaluate
