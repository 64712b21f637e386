"""What this user has trained with on this machine. It is kept outside the runs, since a folder can say anything.

Each fact is an empty file named by its hash, so that any number of processes can add facts at once.
"""

import contextlib
import hashlib
import json
import os
from pathlib import Path
from typing import Any


def add(*fact: Any) -> None:
    """Notes the fact. Without a writable home it is forgotten, and training goes on."""
    with contextlib.suppress(OSError, RuntimeError):
        path = _path(fact)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch()


def has(*fact: Any) -> bool:
    """Whether the fact was noted."""
    with contextlib.suppress(OSError, RuntimeError):
        return _path(fact).exists()
    return False


def _path(fact: tuple[Any, ...]) -> Path:
    root = os.environ.get("XDG_STATE_HOME", "")
    name = hashlib.sha256(json.dumps(fact, default=repr, skipkeys=True).encode()).hexdigest()
    return Path(root if os.path.isabs(root) else Path.home() / ".local/state", "jaxrl", "trained", name)
