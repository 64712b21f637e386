"""A namespace lists each public name once, by importing it."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any


def public_names(namespace: Mapping[str, Any]) -> list[str]:
    """A package's `__all__`. Importing from its files also binds their names, which are left out."""
    found = {name: x for name, x in namespace.items() if not name.startswith("_") and x is not public_names}
    return sorted(name for name, x in found.items() if not isinstance(x, ModuleType))
