"""Mends JAX's compilation cache. It rests on two things that JAX does not promise: file names, and a warning's text."""

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

_FAILURE = re.compile(r"Error (reading|writing) persistent compilation cache entry for '([^']*)': (\w+)")


def complete_entries(folder: Path) -> None:
    """A process killed between an entry and its time of use leaves a folder to which jax 0.10 can add nothing."""
    names = set(os.listdir(folder))
    for name in {name.removesuffix("-cache") + "-atime" for name in names if name.endswith("-cache")} - names:
        (folder / name).touch()


def recover_quietly(folder: Path) -> None:
    """JAX warns of each entry that it cannot read or write and carries on, but it never replaces a damaged one.

    The warning is its only report of that. So this takes over `warnings.showwarning`, which `main` puts back.
    """
    show = warnings.showwarning

    def handle(message: Warning | str, *details: Any, **named: Any) -> None:
        if not (failure := _FAILURE.match(str(message))):
            return show(message, *details, **named)
        action, program, error = failure.groups()
        if error == "Timeout":  # A stopped process holds the lock, and each program would wait for it again.
            jax.config.update("jax_enable_compilation_cache", False)
            reset_cache()
        elif action == "reading":  # The warning gives the program's name but not its key, so its namesakes go too.
            with contextlib.suppress(OSError):
                for path in sorted(folder.iterdir(), reverse=True):  # An entry goes before its time of use.
                    if path.name.startswith(f"{program}-"):
                        path.unlink(missing_ok=True)

    warnings.filterwarnings("always", _FAILURE.pattern)
    warnings.showwarning = handle
