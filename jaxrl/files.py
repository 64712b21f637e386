"""Writes that a crash or a full disk cannot leave half done, and the checksum of the package's own files."""

import contextlib
import functools
import hashlib
import itertools
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".*.partial"
"""Matches the temporary files of `replacing`, which only a killed process leaves behind."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once it is whole and on disk. On any error `path` is untouched."""
    partial = path.with_name(PARTIAL.replace("*", f"{path.name}.{secrets.token_hex(4)}"))
    with _naming(path):
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def append(path: Path, record: bytes) -> None:
    """Adds all of `record` to the file, or none of it."""
    size = path.stat().st_size if path.exists() else 0
    with _naming(path):
        try:
            with path.open("ab") as file:
                file.write(record)
        except OSError:
            with contextlib.suppress(OSError):
                os.truncate(path, size)
            raise


def name_for_damaged(path: Path) -> Path:
    """A free name beside it, under which to keep a damaged file."""
    names = (path.with_name(f"{path.name}.damaged-{number}") for number in itertools.count(1))
    return next(name for name in names if not name.exists())


def sync(path: Path) -> None:
    """Waits until the file, if there is one, is on disk."""
    if path.exists():
        with _naming(path), path.open("ab") as file:
            os.fsync(file.fileno())


def sync_folder(path: Path) -> None:
    """Waits until the folder's names are on disk. Windows and some network file systems offer no way to."""
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise OSError(error.errno, f"Could not write {path}: {reason}. What was saved before is intact.") from error


@functools.cache
def source_checksum() -> str:
    """Of the package's own code, since a checkout changes between releases."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
