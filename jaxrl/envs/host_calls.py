"""Calls a user's Python from a compiled update, where an exception would end the program and lose the run's state."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxrl.core import Tree


class HostCalls:
    """`jax.pure_callback`, whose exceptions the training loop can take, to raise them once it has saved the run."""

    _take: Callable[[BaseException], None] | None = None

    def __call__(self, function: Callable[..., Tree], shapes: Tree, *arguments: Tree) -> tuple[Tree, Array]:
        """The result, and whether there was one. If not it is zeros, and the update must be sound without it."""

        def answer(*given: Any) -> tuple[Tree, np.bool_]:
            try:
                return function(*given), np.True_
            except BaseException as error:
                if self._take is None:
                    raise
                self._take(error)
                return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes), np.False_

        return jax.pure_callback(answer, (shapes, jax.ShapeDtypeStruct((), bool)), *arguments, vmap_method="sequential")

    @contextlib.contextmanager
    def taken_by(self, take: Callable[[BaseException], None]) -> Iterator[None]:
        """Gives `take` whatever is raised by the programs that run inside the block."""
        before, self._take = self._take, take
        try:
            yield
        finally:
            self._take = before
