"""Traces a loss, and reports a wrong shape at the line of the user's own code that made it."""

import functools
import linecache
import os
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, TracebackType
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp

from jaxrl.core.transition import Transition
from jaxrl.errors import LossError, UsageError

P = ParamSpec("P")
T = TypeVar("T")
Line = tuple[str, int]

_OURS = Path(__file__).parents[1], Path(jax.__file__).parents[1]
_LIBRARIES = (*(f"{x}{os.sep}" for x in (*_OURS, *map(sysconfig.get_path, ("stdlib", "purelib")))), "<frozen")


def check(loss: Callable[..., object], batch: Transition, *rest: Any) -> None:
    """Traces `loss(batch, *rest)`. What goes wrong in the user's own code is raised as a `LossError`."""
    slips, error = _traced(loss, batch, *rest)
    if slips:  # Unless the batch only happens to have the size of some other axis, they are in a larger batch too.
        larger = jax.eval_shape(lambda x: x[(slice(None),) * (len(x.shape) - 1) + (_one_more(x.shape[-1]),)], batch)
        for line in sorted(slips.keys() & _traced(loss, larger, *rest)[0].keys()):
            raise LossError(
                f"{where(*line)}: {slips[line]}, which pairs each sample with every other.\n"
                f"    {linecache.getline(*line).strip()}\n"
                "Drop the axis of size 1, as x[..., 0] does. If you mean the pairs, give the other array y[None]."
            )
    if error and not isinstance(error, LossError) and (own := _own_frames(error.__traceback__)):
        *_, (frame, number) = traceback.walk_tb(own)
        kind = "" if isinstance(error, UsageError) else f"{type(error).__name__}: "
        raise LossError(f"{where(frame.f_code.co_filename, number)}: {kind}{error}").with_traceback(own)
    if error:
        raise error


def briefly(function: Callable[P, T]) -> Callable[P, T]:
    """`function`, whose `LossError` comes with the user's own frames alone."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except LossError as error:
            short = LossError(*error.args).with_traceback(_own_frames(error.__traceback__))
        raise short

    return call


def is_own(file: str) -> bool:
    """Whether a file is the user's, and not an installed library's."""
    return not file.startswith(_LIBRARIES)


def where(file: str, line: int) -> str:
    return f"{file}, line {line}"


def _one_more(size: int) -> jax.Array:
    return jnp.arange(size + 1) % size


@jax.disable_jit(False)  # Tracing would unroll every loop.
def _traced(loss: Callable[..., object], batch: Transition, *rest: Any) -> tuple[dict[Line, str], Exception | None]:
    """The trace ends early at an error, whose cause may be a broadcast before it."""
    errors = []

    def attempt(*arguments: Any) -> None:
        try:
            loss(*arguments)
        except (TypeError, ValueError, IndexError, AssertionError) as error:
            errors.append(error)

    jaxpr = jax.make_jaxpr(attempt)(batch, *rest).jaxpr
    return dict(_pairings(jaxpr, batch.reward.size, attempt.__code__)), errors[0] if errors else None


def _pairings(jaxpr: Any, size: int, start: CodeType) -> Iterator[tuple[Line, str]]:
    """Where one operation of the user's takes `[..., B, 1]` and `[B]` to `[..., B, B]`."""
    widened = {x.outvars[0]: x for x in jaxpr.eqns if x.primitive is jax.lax.broadcast_in_dim_p}

    def as_written(operand: Any, place: Any) -> tuple[int, ...]:
        source = None if hasattr(operand, "val") else widened.get(operand)
        is_implicit = source is not None and _place(source, start) == place
        return as_written(source.invars[0], place) if is_implicit else operand.aval.shape  # type: ignore[union-attr]

    for equation in jaxpr.eqns if size > 1 else ():
        results = [shape for x in equation.outvars if (shape := getattr(x.aval, "shape", ()))[-2:] == (size, size)]
        if results and (place := _place(equation, start)):
            shapes = [as_written(x, place) for x in equation.invars]
            if (size,) in shapes and (column := next((x for x in shapes if x[-2:] == (size, 1)), None)):
                code, position = place
                line = code.co_filename, equation.source_info.traceback.code_addr2line(code, position)
                yield line, f"the shapes {list(column)} and {[size]} broadcast to {list(results[0])}"
        for inner in jax.tree.leaves(list(equation.params.values())):
            if hasattr(inner, "eqns"):
                yield from _pairings(inner, size, start)


def _place(equation: Any, start: CodeType) -> tuple[CodeType, int] | None:
    """The innermost call in the user's code that led to an equation, if there is one between `start` and it."""
    stack = equation.source_info.traceback
    for code, position in zip(*stack.raw_frames(), strict=True) if stack else ():
        if code is start:
            break
        if is_own(code.co_filename):
            return code, position
    return None


def _own_frames(link: TracebackType | None) -> TracebackType | None:
    if link is None:
        return None
    rest = _own_frames(link.tb_next)
    own = is_own(link.tb_frame.f_code.co_filename)
    return TracebackType(rest, link.tb_frame, link.tb_lasti, link.tb_lineno) if own else rest
