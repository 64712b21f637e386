"""Keeps compiled programs on disk between commands, in JAX's persistent compilation cache."""

import contextlib
import hashlib
import os
import platform
import sys
import time
from pathlib import Path

import jax

MAX_BYTES, MAX_DAYS = 256 * 2**20, 30

_BOUND = "jax_compilation_cache_max_size"
_DEFAULTS = {
    "jax_persistent_cache_min_compile_time_secs": 0.0,  # JAX's one second would leave most of a run's programs out.
    "jax_persistent_cache_enable_xla_caches": "none",  # The GPU's autotuning files would not count toward the size.
}
# What /proc/cpuinfo calls a processor's model and instruction sets, on x86, Arm, POWER, s390x and RISC-V.
_CPU_FIELDS = {"model name", "flags", "cpu implementer", "cpu part", "features", "cpu", "isa"}


def use_compilation_cache() -> None:
    """Turns the cache on for this process, unless it was turned off, has a folder already or cannot have one."""
    given = jax.config.values
    if not given["jax_enable_compilation_cache"] or given["jax_compilation_cache_dir"] is not None:
        return
    defaults = {name: value for name, value in _DEFAULTS.items() if name.upper() not in os.environ}
    bound = given[_BOUND] if _BOUND.upper() in os.environ else MAX_BYTES
    if bound == 0:
        return
    try:
        folder = user_folder() / processor()
        _prepare(folder)
        prune(folder, bound)
    except (OSError, RuntimeError):  # The second is for a user without a home.
        return
    # JAX's own eviction stays off. It needs a lock and a second file for each entry, which a killed process spoils.
    for name, value in (defaults | {"jax_compilation_cache_dir": str(folder), _BOUND: -1}).items():
        jax.config.update(name, value)


def prune(folder: Path, bound: int) -> None:
    """Deletes the files that are over `MAX_DAYS` old, and the oldest of the rest beyond `bound` bytes, unless -1."""
    files = []
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):  # Another command may be pruning too.
            files.append((path.stat(), path))
    total = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total += status.st_size
        if 0 <= bound < total or time.time() - status.st_mtime > MAX_DAYS * 86_400:
            with contextlib.suppress(OSError):
                path.unlink()


def user_folder() -> Path:
    """Under `XDG_CACHE_HOME`, or else where the platform keeps caches."""
    for variable in ["XDG_CACHE_HOME", *["LOCALAPPDATA"] * (sys.platform == "win32")]:
        if os.path.isabs(root := os.environ.get(variable, "")):
            return Path(root, "jaxrl")
    return Path.home() / {"darwin": "Library/Caches", "win32": "AppData/Local"}.get(sys.platform, ".cache") / "jaxrl"


def processor(cpuinfo: Path = Path("/proc/cpuinfo")) -> str:
    """A name that machines share only if one's compiled programs run on the other, for they may share a home too."""
    fields = set()
    with contextlib.suppress(OSError), cpuinfo.open(errors="replace") as lines:
        for line in lines:
            if line.partition(":")[0].strip().lower() in _CPU_FIELDS:
                fields.add(line)
            elif fields and line.isspace():  # The other cores repeat the first, and are slow to read.
                break
    description = "".join(sorted(fields)) or platform.node()
    return f"{platform.machine()}-{hashlib.sha256(description.encode()).hexdigest()[:12]}"


def _prepare(folder: Path) -> None:
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        raise PermissionError(folder)
    # Whoever can write an entry can run code as the user who reads it.
    if sys.platform != "win32" and (folder.stat().st_uid != os.getuid() or folder.stat().st_mode & 0o022):
        raise PermissionError(folder)
