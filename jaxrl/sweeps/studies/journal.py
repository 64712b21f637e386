"""Optuna's journal of a study, in Optuna's own format, with writes that a full disk cannot leave half done."""

import json
import logging
from pathlib import Path
from typing import Any

import jaxrl.files as files

logger = logging.getLogger("jaxrl")


class Journal:
    """A backend for Optuna's `JournalStorage`. Its owner holds the folder's lock, so it needs none of its own.

    Each entry builds on all before it. So a file with a damaged line is cut there, and a copy of the whole is kept.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._entries: list[dict[str, Any]] = []
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        while len(self._entries) < len(lines) and (entry := _parsed(lines[len(self._entries)])):
            self._entries.append(entry)
        if (whole := len(self._entries)) < len(lines):
            copy = files.name_for_damaged(path)
            for target, kept in ((copy, lines), (path, lines[:whole])):
                with files.replacing(target) as file:
                    file.writelines(kept)
            message = "%s is damaged at line %d of %d, so the study goes on from before it. The old file is kept as %s."
            logger.warning(message, path, whole + 1, len(lines), copy.name)

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self._entries[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        lines = [json.dumps(entry, separators=(",", ":")).encode() + b"\n" for entry in logs]
        files.append(self._path, b"".join(lines))
        self._entries += map(json.loads, lines)
        files.sync(self._path)


def _parsed(line: bytes) -> dict[str, Any] | None:
    try:
        entry = json.loads(line)
    except ValueError:
        return None
    return entry if line.endswith(b"\n") and isinstance(entry, dict) and "op_code" in entry else None
