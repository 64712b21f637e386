"""Reinforcement-learning objectives as pure functions, and agents composed from them.

Names load on first use, so importing this module does not wait for JAX. It changes no JAX setting.
"""

import importlib
from typing import TYPE_CHECKING, Any

from jaxrl.envs import registry as _registry

if TYPE_CHECKING:
    from jaxrl import agents, analysis, bench
    from jaxrl._api import *  # noqa: F403

__version__ = "0.1.0"
_APART = ("agents", "analysis", "bench")  # Each loads alone. The recipes import this module, as a user's do.

_registry.register()


def __getattr__(name: str) -> Any:
    if name in _APART:
        return importlib.import_module(f"jaxrl.{name}")
    if name == "__all__":
        return sorted([*_APART, *(x for x in vars(importlib.import_module("jaxrl._api")) if not x.startswith("_"))])
    if not name.startswith("_") and hasattr(api := importlib.import_module("jaxrl._api"), name):
        return getattr(api, name)
    raise AttributeError(f"module 'jaxrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "__version__"]
