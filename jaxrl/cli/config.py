"""Reads settings from a TOML file, however an editor saved it."""

import codecs
import tomllib
from pathlib import Path
from typing import Any

from jaxrl.core.errors import UsageError

_LARGEST = 2**20


def read_config(path: str) -> dict[str, Any]:
    """The file's keys, with underscores for dashes. The keys inside a table stay as they are."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the config {path}: {error.strerror}.") from error
    if len(data) > _LARGEST:
        raise UsageError(f"The config {path} is over 1 MB, so it is no settings file.")
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
        table = tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except UnicodeDecodeError as error:
        raise UsageError(f"The config {path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f'The config {path} is not valid TOML: {error}. Write lines like: activation = "relu"'
        ) from error
    values: dict[str, Any] = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name in values:
            raise UsageError(f"The config {path} sets {name} twice, with dashes and with underscores. Keep one.")
        if isinstance(value, dict) and name not in ("env_arg", "grid"):
            raise UsageError(
                f"The config {path} has a table [{key}]. Settings go at the top; only [env-arg] and [grid] are tables."
            )
        values[name] = value
    return values
