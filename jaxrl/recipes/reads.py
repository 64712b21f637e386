"""Notices which keywords a recipe reads from its group, since a group may have more than the recipe acts on."""

import contextlib
from collections.abc import Iterator
from typing import Any

_READ: dict[int, set[str]] = {}


class Watched:
    """A base for keywords that can be given to `watching`."""

    def __getattribute__(self, name: str) -> Any:
        _READ.get(id(self), set()).add(name)
        return object.__getattribute__(self, name)


@contextlib.contextmanager
def watching(settings: object) -> Iterator[set[str]]:
    """The names of the attributes that are read in the block."""
    try:
        yield _READ.setdefault(id(settings), set())
    finally:
        del _READ[id(settings)]
