"""Describes an agent in plain values, so that a run folder can tell it from another.

An outline maps a path, such as `learner.objective.gamma`, to a number or a short text. It reaches the fields of
dataclasses, what functions have closed over, and the operations of the user's own code.
"""

import dataclasses
import dis
import functools
import inspect
import os
import site
import sysconfig
import types
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.core.agent import Agent
from jaxrl.core.spaces import Spaces

ACTING = ("networks", "actor")

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = (
    f"{_PACKAGE}{os.sep}",
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
)
_DEEPEST, _LONGEST = 100, 256


def outline(agent: Agent) -> dict[str, str]:
    """The parts that act come first, so that what they share with the learner is listed under them."""
    seen: dict[int, Any] = {}
    names = (*ACTING, "learner", "num_envs", "horizon")
    return dict(fact for name in names for fact in _facts(getattr(agent, name), name, seen, 0))


def difference(before: Mapping[str, str], now: Mapping[str, str], within: tuple[str, ...] = ("",)) -> str | None:
    """The first value that differs, in words. Paths that only one has follow from a difference above them."""
    for path, old in before.items():
        if path.startswith(within) and now.get(path, old) != old:
            head, *rest = path.split(".")
            shown = path if len(rest) < 4 else f"{head}...{'.'.join(rest[-2:])}"
            return f"{shown} was {old} and is now {now[path]}"
    return None


@functools.cache
def source_checksum() -> str:
    """Tells one state of jaxrl's code from another, since an outline follows its private names."""
    return _checksum(b"".join(path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py"))))


def _facts(value: Any, path: str, seen: dict[int, Any], depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        array = np.asarray(value)
        value = f"an array {array.shape} with checksum {_checksum(array.tobytes())}" if array.shape else array.item()
    if isinstance(value, int | float | str | None):
        yield path, str(int(value) if isinstance(value, float) and value.is_integer() else value)[:200]
        return
    yield path, _kind(value)
    if id(value) not in seen and depth < _DEEPEST:
        seen[id(value)] = value  # Held, so that its id is not used again.
        for name, part in _parts(value):
            yield from _facts(part, f"{path}{name}", seen, depth + 1)


def _kind(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"{len(value)} items"
    if isinstance(value, Mapping):
        return f"a dict of {', '.join(sorted(map(str, value))[:_LONGEST])}"
    return getattr(value, "__name__", type(value).__name__) if callable(value) else type(value).__name__


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    """What a value is made of. Spaces are left out, since a folder records them."""
    if isinstance(value, tuple | list):
        yield from ((f"[{i}]", x) for i, x in enumerate(value[:_LONGEST]))
    elif isinstance(value, Mapping):
        yield from ((f".{key}", x) for key, x in list(value.items())[:_LONGEST] if isinstance(key, str | int))
    elif isinstance(value, functools.partial):
        yield from {".function": value.func, ".arguments": value.args, ".keywords": value.keywords}.items()
    elif isinstance(value, types.MethodType):
        yield from {".function": value.__func__, ".self": value.__self__}.items()
    elif isinstance(value, type):
        yield from _methods(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, Spaces):
        yield from ((f".{x.name}", getattr(value, x.name, None)) for x in dataclasses.fields(value))
        yield ".class", type(value)
    elif callable(value) and inspect.isfunction(function := inspect.unwrap(value)):
        yield from _function_parts(function)
    elif callable(value):
        yield ".class", type(value)


def _methods(cls: type) -> Iterator[tuple[str, Any]]:
    """Those that the user wrote."""
    special = ("__call__",) if dataclasses.is_dataclass(cls) else ("__call__", "__init__")
    for name, member in {name: x for base in cls.__mro__[::-1] for name, x in vars(base).items()}.items():
        written = inspect.isfunction(member) and _is_users(inspect.unwrap(member).__code__.co_filename)
        if written and (name in special or not name.startswith("__")):
            yield f".{name}", member


def _function_parts(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    code = function.__code__
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    reached = {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
    if not _is_users(code.co_filename):
        yield from ((f".{name}", x) for name, x in reached.items())
        return
    steps = [x for x in _steps(code) if x[1] is None or x[1] != function.__doc__]
    yield ".code", _checksum(repr(steps).encode())
    yield ".defaults", (function.__defaults__, function.__kwdefaults__)
    reached |= {x: function.__globals__[x] for kind, x in steps if kind == "global" and x in function.__globals__}
    mentioned = {x for kind, x in steps if isinstance(x, str)}
    for name, value in reached.items():
        yield from _as_read(f".{name}", value, mentioned)


def _as_read(name: str, value: Any, mentioned: Collection[str]) -> Iterator[tuple[str, Any]]:
    """Of a script's own state, such as its `args`, only what a function names: the rest may change between calls."""
    if isinstance(value, dict):
        yield from ((f"{name}.{key}", x) for key, x in value.items() if isinstance(key, str) and key in mentioned)
    elif isinstance(value, types.ModuleType) and not _is_users(getattr(value, "__file__", "")):
        yield name, value.__name__
    elif callable(value) or isinstance(value, tuple) or not hasattr(value, "__dict__") or isinstance(value, jax.Array):
        yield from [] if isinstance(value, list) else [(name, value)]  # A list is more often a log than a setting.
    else:
        yield from ((f"{name}.{key}", x) for key, x in vars(value).items() if key in mentioned)


def _steps(code: types.CodeType) -> Iterator[tuple[str, Any]]:
    """The names, constants and operators of some code: what stays when it is moved, commented or laid out anew."""
    for x in dis.get_instructions(code):
        if isinstance(x.argval, types.CodeType):
            yield from _steps(x.argval)
        elif x.opcode in dis.hasconst or x.opname == "LOAD_SMALL_INT":
            yield "constant", sorted(map(repr, x.argval)) if isinstance(x.argval, frozenset) else x.argval
        elif x.opcode in (*dis.hasname, *dis.haslocal, *dis.hasfree):
            kind = "global" if x.opname == "LOAD_GLOBAL" else "name"
            yield from ((kind, name) for name in (x.argval if isinstance(x.argval, tuple) else [x.argval]))
        elif x.opname.startswith(("BINARY", "UNARY", "COMPARE")):
            yield x.opname, x.argrepr


def _is_users(file: str | None) -> bool:
    """Whether code is outside jaxrl and the installed libraries."""
    return bool(file) and not str(file).startswith((*_LIBRARIES, "<frozen"))


def _checksum(data: bytes) -> str:
    return f"{zlib.crc32(data):08x}"
