"""Describes an agent in plain values, so that a run folder can tell it from another.

An outline maps a path, such as `learner.objective.gamma`, to a number or a short text. It reaches the fields of an
agent's parts, what functions have closed over, and the operations of the user's own code. After each value that has
parts comes a checksum of them all, which notices a part that was added, or swapped for one that is listed elsewhere.
"""

import dataclasses
import enum
import functools
import inspect
import types
import zlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxrl.core.agent import Agent
from jaxrl.core.network import Network
from jaxrl.core.spaces import Spaces
from jaxrl.core.struct import Struct
from jaxrl.recipes.code import PACKAGE, is_users, steps
from jaxrl.settings.keywords import Keywords
from jaxrl.wiring import Networks

ACTING = ("networks", "actor")
WHOLE = "#"
"""Ends the path of a checksum of parts."""

_DEEPEST, _LONGEST = 100, 256


def outline(agent: Agent) -> dict[str, str]:
    """The parts that act are outlined by themselves, so that no change to the learner shows in them."""
    acting = {name: getattr(agent, name) for name in ACTING}
    rest = {"learner": agent.learner, "num_envs": agent.num_envs, "horizon": agent.horizon, "class": type(agent)}
    return _outline(acting, set()) | _outline(rest, set())


def difference(before: Mapping[str, str], now: Mapping[str, str], within: tuple[str, ...] = ("",)) -> str | None:
    """The first value that differs, in words."""
    for path, old in before.items():
        if path.startswith(within) and now.get(path, old) != old:
            head, *rest = (named := path.removesuffix(WHOLE).removesuffix(".code")).split(".")
            shown = named if len(rest) < 4 else f"{head}...{'.'.join(rest[-2:])}"
            if path.endswith(".code"):
                return f"the code of {shown} has changed"
            return f"{shown} was {old} and is now {now[path]}" if path == named else f"{shown} has other parts"
    return None


@functools.cache
def source_checksum() -> str:
    """Tells one state of jaxrl's code from another, since an outline follows its private names."""
    return _checksum(b"".join(path.read_bytes() for path in sorted(PACKAGE.rglob("*.py"))))


def _outline(parts: Mapping[str, Any], mentioned: set[str]) -> dict[str, str]:
    """Walks again until no more names turn up, since one function may read what another was given."""
    walk = _Walk(set(mentioned))
    for name, part in parts.items():
        walk.visit(part, name, 0)
    return walk.facts if walk.mentioned == mentioned else _outline(parts, walk.mentioned)


class _Walk:
    """Collects `facts`.

    Of a script's own state, such as its `args`, it takes only what the user's code has `mentioned`. The rest may change
    between calls.
    """

    def __init__(self, mentioned: set[str]) -> None:
        self.facts: dict[str, str] = {}
        self.mentioned = mentioned
        self._seen: dict[int, tuple[Any, str]] = {}  # A value is held, so that its id is not used again.

    def visit(self, value: Any, path: str, depth: int) -> str:
        """Adds the facts about a value, and returns a text that stands for them all."""
        if isinstance(value, np.generic | np.ndarray | jax.Array):
            value = _plain(value)
        kind = self.facts[path] = _kind(value)
        if isinstance(value, int | float | str | enum.Enum | Spaces | None) or depth > _DEEPEST:
            return kind  # A folder records the spaces.
        if id(value) not in self._seen:
            self._seen[id(value)] = value, ""
            parts = [(name, self.visit(x, f"{path}{name}", depth + 1)) for name, x in self._parts(value).items()]
            self._seen[id(value)] = value, _checksum(repr(sorted(parts)).encode())
        whole = self.facts[f"{path}{WHOLE}"] = self._seen[id(value)][1]
        return f"{kind} {whole}"

    def _parts(self, value: Any) -> dict[str, Any]:
        if isinstance(value, tuple | list) and not is_users(type(value)):
            return {f"[{i}]": x for i, x in enumerate(value[:_LONGEST])}
        return {f".{name}": x for name, x in self._named_parts(value).items() if isinstance(name, str | int)}

    def _named_parts(self, value: Any) -> Mapping[Any, Any]:
        if isinstance(value, Mapping):
            return dict(list(value.items())[:_LONGEST])
        if isinstance(value, functools.partial):
            return {"function": value.func, "arguments": value.args, "keywords": value.keywords}
        if isinstance(value, types.MethodType):
            return {"function": value.__func__, "self": value.__self__}
        if isinstance(value, types.ModuleType):
            return self._read(vars(value)) if is_users(value) else {}
        if isinstance(value, type):
            return self._members(value, ("__call__",) if dataclasses.is_dataclass(value) else ("__call__", "__init__"))
        if callable(value) and inspect.isfunction(function := inspect.unwrap(value, stop=is_users)):
            return self._function_parts(function)
        return self._members(type(value), ("__call__",)) | self._attributes(value)

    def _attributes(self, value: Any) -> dict[str, Any]:
        cls = type(value)
        fields = [x.name for x in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else None
        names = fields or getattr(cls, "_fields", None) or getattr(value, "__dict__", ())
        cached = [x for x in names if isinstance(getattr(cls, x, None), functools.cached_property)]
        own = {name: getattr(value, name, None) for name in names if name not in cached}
        if isinstance(value, Struct | Network | Networks):
            return own
        if isinstance(value, Keywords):  # A folder records the plain ones, and a recipe may gain more.
            return self._read(own) | {name: x for name, x in own.items() if callable(x)}
        if callable(value) and not is_users(cls):  # A library's layer or initializer reads its own attributes.
            return own if fields else {key: x for key, x in own.items() if isinstance(x, int | float) and key[0] != "_"}
        return self._read(own)

    def _members(self, cls: type, special: tuple[str, ...]) -> dict[str, Any]:
        """Those that the user wrote, and that either the user's code or a base class can call on."""
        written = {name: x for base in cls.__mro__[::-1] if is_users(base) for name, x in vars(base).items()}
        overriding = {name for base in cls.__mro__ if not is_users(base) for name in vars(base)}
        plain = {name: _function_of(x) for name, x in written.items() if not name.startswith("__") or name in special}
        return self._read(plain) | {name: x for name, x in plain.items() if name in overriding or name in special}

    def _function_parts(self, function: types.FunctionType) -> dict[str, Any]:
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        reached = {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
        if not is_users(function):
            return reached
        done = steps(function.__code__)
        reached |= {x: function.__globals__[x] for kind, x in done if kind == "global" and x in function.__globals__}
        self.mentioned |= {x for kind, x in done if kind in ("name", "constant") and isinstance(x, str)}
        self.mentioned |= {x for x in reached.values() if isinstance(x, str)}  # As in `TABLE[name]`.
        spreads = any(kind == "DICT_MERGE" for kind, _ in done)  # As in `f(**options)`.
        for name, x in reached.items():
            if isinstance(x, Mapping) and not spreads and not _is_params(x):
                reached[name] = self._read(x)
        own = {"code": _checksum(repr(done).encode()), "defaults": (function.__defaults__, function.__kwdefaults__)}
        return own | {f"{name}_" if name in own else name: x for name, x in self._without_logs(reached).items()}

    def _read(self, values: Mapping[Any, Any]) -> dict[str, Any]:
        return self._without_logs({name: values[name] for name in values if name in self.mentioned})

    def _without_logs(self, values: dict[str, Any]) -> dict[str, Any]:
        logs = self.mentioned & {"append", "extend"}
        return {name: x for name, x in values.items() if not (logs and isinstance(x, list))}


def _plain(array: Any) -> Any:
    if isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    array = np.asarray(array)
    return f"an array {array.shape} with checksum {_checksum(array.tobytes())}" if array.shape else array.item()


def _kind(value: Any) -> str:
    if isinstance(value, int | float | str | enum.Enum | None):
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)[:200]
    if isinstance(value, tuple | list) and not is_users(type(value)):
        return f"{len(value)} items"
    if isinstance(value, Mapping):
        return f"a dict of {', '.join(sorted(map(str, value))[:_LONGEST]) or 'nothing'}"
    if isinstance(value, Network):
        return f"the network {value.name}"
    if isinstance(value, Keywords):  # Its class has the name of the recipe.
        return "keywords"
    named = callable(value) or isinstance(value, types.ModuleType)
    return getattr(value, "__name__", type(value).__name__) if named else type(value).__name__


def _function_of(member: Any) -> Any:
    """That of a property or of a static or class method. Anything else stays as it is."""
    if isinstance(member, staticmethod | classmethod):
        return member.__func__
    if isinstance(member, functools.cached_property):
        return member.func
    return member.fget if isinstance(member, property) else member


def _is_params(tree: Any) -> bool:
    """Whether it holds nothing but arrays, as a teacher's params do."""
    if isinstance(tree, Mapping):
        return bool(tree) and all(map(_is_params, tree.values()))
    return isinstance(tree, np.ndarray | jax.Array)


def _checksum(data: bytes) -> str:
    return f"{zlib.crc32(data):08x}"
