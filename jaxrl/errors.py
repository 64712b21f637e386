"""The errors that are the user's to fix, warnings, and the wording they share."""

import contextlib
import difflib
import functools
import importlib.metadata
import logging
import sys
from collections.abc import Iterable

_PLUGINS = {"jax-cuda13-plugin": "jax[cuda13]", "jax-cuda12-plugin": "jax[cuda12]", "libtpu": "jax[tpu]"}
_OLDEST_PYTHON = {"navix": (3, 12)}


class UsageError(ValueError):
    """A setting, space, environment or file that cannot be used. The command line shows only its message."""


class NonFiniteError(FloatingPointError):
    """Training met a NaN or an infinity."""

    def __init__(self, quantity: str, step: int) -> None:
        super().__init__(quantity, step)
        self.quantity, self.step = quantity, step

    def __str__(self) -> str:
        return f"NaN or infinity in {self.quantity} at step {self.step}; training stopped."


@functools.cache
def warn_once(message: str) -> None:
    """For code that runs, or is traced, many times."""
    logging.getLogger("jaxrl").warning(message)


def nearest(given: str, choices: Iterable[str]) -> str:
    """The choice that is spelled most like `given`, ignoring case."""
    by_lower = {choice.lower(): choice for choice in choices}
    return by_lower[difflib.get_close_matches(given.lower(), by_lower, n=1, cutoff=0)[0]]


def unknown(kind: str, given: str, choices: Iterable[str]) -> UsageError:
    """The error for a name that is not among `choices`."""
    return UsageError(f"Unknown {kind} {given!r}. Did you mean {nearest(str(given), choices)!r}?")


def missing_extra(feature: str, extra: str) -> UsageError:
    """The error for a feature whose optional dependencies are not installed."""
    needs = f"{feature} needs the {extra} extra"
    if sys.version_info < (oldest := _OLDEST_PYTHON.get(extra, (3, 0))):
        needs += f", which needs Python {oldest[0]}.{oldest[1]} or later"
    return UsageError(f"{needs}. In a jaxrl checkout: {install_command(f'.[{extra}]')}")


def install_command(requirement: str) -> str:
    """It names any accelerator's plugin again, which stops working if pip changes the version of jax without it."""
    wanted = [requirement]
    for plugin, extra in _PLUGINS.items():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            importlib.metadata.version(plugin)
            wanted.append(extra)
    return "pip install " + " ".join(f'"{x}"' for x in wanted)
