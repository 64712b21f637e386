"""Reinforcement-learning objectives as pure functions, and agents composed from them.

Names load on first use, so importing this module does not wait for JAX. It changes no JAX setting.
"""

import importlib
from typing import TYPE_CHECKING, Any

from jaxrl.envs import registry as _registry

if TYPE_CHECKING:
    from jaxrl._api import *  # noqa: F403

__version__ = "0.1.0"

_registry.register()


def __getattr__(name: str) -> Any:
    if name in ("agents", "analysis", "bench"):  # The recipes import this module, as a user's do.
        return importlib.import_module(f"jaxrl.{name}")
    if not name.startswith("_") or name == "__all__":
        api = importlib.import_module("jaxrl._api")
        if name in (*api.__all__, "__all__"):
            return getattr(api, name)
    raise AttributeError(f"module 'jaxrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "__version__"]
