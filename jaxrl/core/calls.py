"""Shows what each loss is given, from inside a program. A program that is traced with no listener has none of this."""

import contextlib
import contextvars
import io
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.sharding import device_count
from jaxrl.core.transition import Transition
from jaxrl.core.types import Params, State, Tree


class Call(NamedTuple):
    """A loss and its arguments, in the order of `diagnose`."""

    loss: Any
    params: Params
    batch: Transition
    key: Array
    state: State | None


Listener = Callable[[Call], None]
_LISTENER: contextvars.ContextVar[Listener | None] = contextvars.ContextVar("listener", default=None)
_MUTED = contextvars.ContextVar("muted", default=False)


@contextlib.contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Gives `listener` each call of a loss that is traced inside, except the calls that it makes itself."""
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


def announce(call: Call) -> None:
    if listener := _LISTENER.get():
        with listening(None):
            listener(call)


def on_host(receive: Callable[[Any], object], tree: Tree) -> None:
    """Gives `receive` the numbers in a traced tree, each time that the program comes here."""
    leaves, structure = jax.tree.flatten(tree)
    traced = {i: x for i, x in enumerate(leaves) if isinstance(x, jax.core.Tracer)}
    keys = {i: jax.random.key_impl(x) for i, x in traced.items() if jnp.issubdtype(x.dtype, jax.dtypes.prng_key)}
    known = [None if i in traced else x for i, x in enumerate(leaves)]

    def callback(arrays: dict[int, Array]) -> None:
        arrays |= {i: jax.random.wrap_key_data(arrays[i], impl=impl) for i, impl in keys.items()}
        receive(jax.tree.unflatten(structure, [arrays.get(i, x) for i, x in enumerate(known)]))

    arrays = {i: jax.random.key_data(x) if i in keys else x for i, x in traced.items()}
    jax.debug.callback(callback, arrays, ordered=device_count() == 1)  # JAX keeps no order over several devices.


@contextlib.contextmanager
def muting(on: bool) -> Iterator[None]:
    """Says whether the losses that run inside are silent."""
    token = _MUTED.set(on)
    try:
        yield
    finally:
        _MUTED.reset(token)


@contextlib.contextmanager
def silent_if_muted() -> Iterator[None]:
    """If losses are muted, what runs inside prints nothing and passes `breakpoint()`."""
    with contextlib.ExitStack() as stack:
        if _MUTED.get():
            stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
            stack.callback(setattr, sys, "breakpointhook", sys.breakpointhook)
            sys.breakpointhook = lambda *args, **kwargs: None
        yield
