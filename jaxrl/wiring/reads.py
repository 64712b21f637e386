"""Notes which keywords a user's code reads, since one that it never reads cannot take effect."""

import weakref
from typing import Any, TypeVar

T = TypeVar("T")

_NOTES: dict[int, list[set[str]]] = {}


class Watched:
    """A base for keywords that can be given to `watched`."""

    def __getattribute__(self, name: str) -> Any:
        value = object.__getattribute__(self, name)
        for read in _NOTES.get(id(self), ()):
            read.update(value if name == "__dict__" else [name])
        return value


def watched(settings: T) -> tuple[T, set[str]]:
    """A copy, and the names that have been read from it so far. They also count as read from the original."""
    values = object.__getattribute__(settings, "__dict__")
    if not isinstance(settings, Watched):
        return settings, set(values)
    twin, read = object.__new__(type(settings)), set[str]()
    vars(twin).update(values)
    _NOTES[id(twin)] = [read, *_NOTES.get(id(settings), ())]
    weakref.finalize(twin, _NOTES.pop, id(twin))
    return twin, read
