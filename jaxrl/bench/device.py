"""What the default device is, how fast it multiplies matrices, and how much of its memory a case takes."""

import contextlib
import functools
import importlib.metadata
import os
import platform
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.bench.timing import sample
from jaxrl.cpu.jit import jit
from jaxrl.cpu.kernels.support import support
from jaxrl.limits import cores

_PACKAGES = ("jaxrl", "jax", "jaxlib", "dm-haiku", "optax", "distrax", "numpy")
_MATRIX_SIZES = (256, 512, 1024, 2048, 4096, 8192)
_LONG_MATMUL_SECONDS = 0.02


def describe_system() -> dict[str, str]:
    """The hardware, the versions and the settings that change speed."""
    device = jax.local_devices()[0]
    system = {
        "platform": device.platform,
        "device": device.device_kind,
        "path": support().path if device.platform == "cpu" else "plain XLA",
        "runtime": " ".join(device.client.platform_version.split()),
        "processor": _processor(),
        "cores": str(cores()),
        "os": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            system[package] = importlib.metadata.version(package)
    settings = {name: getattr(jax.config, name) for name in ("jax_default_matmul_precision", "jax_enable_x64")}
    settings |= {name: os.environ.get(name) for name in ("XLA_FLAGS", "PJRT_NPROC")}
    return system | {name: str(value).strip() for name, value in settings.items() if value}


def matmul_rate(seconds: float) -> float:
    """The best FLOP/s of square float32 matmuls, at sizes that double until one call is long."""
    rng, multiply, rates = np.random.default_rng(0), jit(jnp.matmul), []
    for size in _MATRIX_SIZES:
        matrix = jax.device_put(rng.standard_normal((size, size), np.float32))
        fastest = min(sample(functools.partial(multiply, matrix, matrix), seconds))
        rates.append(2 * size**3 / fastest)
        if fastest > _LONG_MATMUL_SECONDS:
            break
    return max(rates)


def program_bytes(analysis: Any) -> int:
    """What a compiled program holds while it runs, by its memory analysis, or 0 if it has none."""
    if analysis is None:
        return 0
    held = analysis.argument_size_in_bytes + analysis.output_size_in_bytes + analysis.temp_size_in_bytes
    return held - analysis.alias_size_in_bytes


class MemoryWatch:
    """The peak memory of what happens after it is made."""

    def __init__(self) -> None:
        self._before = _memory_stats()

    def read(self, analyses: Iterable[Any] = ()) -> dict[str, Any]:
        """By the device's counter, or else by the largest of these programs.

        The counter's peak cannot be reset, so it says nothing about a case that stayed below an earlier one.
        """
        peak = _memory_stats().get("peak_bytes_in_use", 0)
        if peak > self._before.get("peak_bytes_in_use", 0):
            return {"memory_bytes": peak - self._before.get("bytes_in_use", 0), "memory_source": "device"}
        largest = max(map(program_bytes, analyses), default=0)
        return {"memory_bytes": largest, "memory_source": "program"} if largest else {}


def _memory_stats() -> dict[str, int]:
    return jax.local_devices()[0].memory_stats() or {}


def _processor() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1]
    return platform.processor() or platform.machine()
