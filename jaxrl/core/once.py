"""Warnings from code that runs, or is traced, many times."""

import functools
import logging


@functools.cache
def warn_once(message: str) -> None:
    """Logs a warning, unless this process has logged the same one."""
    logging.getLogger("jaxrl").warning(message)
