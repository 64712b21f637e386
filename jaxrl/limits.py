"""The memory and cores that there are, and the refusal of what cannot fit, before it is allocated."""

import contextlib
import math
import os
from pathlib import Path
from typing import Any

import jax

from jaxrl.errors import UsageError


def size_in_bytes(tree: Any) -> int:
    """The memory that a tree of arrays, or of their shapes, takes."""
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def readable_bytes(size: float) -> str:
    """Such as `28.2 GB`."""
    power = min(int(math.log10(max(size, 1))) // 3, 4)
    return f"{size / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


def cores() -> int:
    """How many this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def device_memory() -> float:
    """The bytes that the default device has, or infinity if the system does not tell."""
    if stats := jax.local_devices()[0].memory_stats():
        return stats.get("bytes_limit", math.inf)
    return host_memory()


def host_memory() -> float:
    """The bytes that this machine or container has, or infinity if the system does not tell."""
    limits = [math.inf]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for container_limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(ValueError, OSError):
            limits.append(int(Path(container_limit).read_text()))
    return min(limits)


def require_memory(parts: dict[str, int], remedy: str, memory: float | None = None) -> None:
    """Raises unless all `parts`, in bytes by name, fit in 90% of `memory`, by default the device's."""
    total, limit = sum(parts.values()), 0.9 * (memory or device_memory())
    if total > limit:
        largest = max(parts, key=parts.__getitem__)
        raise UsageError(
            f"This needs {readable_bytes(total)} ({readable_bytes(parts[largest])} for {largest}), and the device "
            f"has room for {readable_bytes(limit)}. {remedy}"
        )
