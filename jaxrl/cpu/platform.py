"""Chooses compiler options and matmuls by platform, so that no trick for the CPU reaches an accelerator."""

import contextlib
import contextvars
import functools
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import jax

from jaxrl.errors import UsageError

CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,  # LLVM keeps to 256 bits unless told otherwise, even where there are more.
    "xla_cpu_copy_insertion_use_region_analysis": True,  # Without it, weights are copied before they are updated.
}

ONE_THREAD_OPTIONS = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_experimental_ynn_fusion_type": "",  # That library's kernels always go through the thread pool.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # Shared buffers leave little to run side by side.
}
"""For a program so small that waking a second thread takes longer than the work that it is given."""

_PORTABLE = contextvars.ContextVar("portable", default=False)


@contextlib.contextmanager
def portable() -> Iterator[None]:
    """What is traced inside has plain float32 matmuls, for a program that will run somewhere else."""
    token = _PORTABLE.set(True)
    try:
        with jax.default_matmul_precision("float32"):
            yield
    finally:
        _PORTABLE.reset(token)


def on_cpu() -> bool:
    """Whether new programs run on a CPU. It starts JAX, so never call it on import."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return not _PORTABLE.get() and (getattr(device, "platform", device) or jax.default_backend()) == "cpu"


def compiler_options(options: dict[str, Any] = CPU_OPTIONS) -> dict[str, Any]:
    """Those of a CPU's options that the user has not set in `XLA_FLAGS`, and none on another platform."""
    given = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in options.items() if on_cpu() and name not in given}


def bfloat16_matmuls() -> AbstractContextManager:
    """Asks for bfloat16 operands that are summed in float32.

    XLA's CPU backend ignores that algorithm in large matmuls and fails on it in tiny ones. There the request takes
    a name that XLA ignores everywhere, and the default layers read it and round for themselves.
    """
    if _PORTABLE.get():
        return contextlib.nullcontext()
    if not on_cpu() and not has_bfloat16():
        kind = jax.local_devices()[0].device_kind
        raise UsageError(f'{kind} has no bfloat16, which came with compute capability 8.0. Use precision="float32".')
    return jax.default_matmul_precision("bfloat16" if on_cpu() else "BF16_BF16_F32")


def has_bfloat16() -> bool:
    """False for an accelerator that is known to lack it."""
    capability = str(getattr(jax.local_devices()[0], "compute_capability", ""))
    return not re.fullmatch(r"[0-7]\.\d", capability)


class Program:
    """`jax.jit` with the platform's compiler options, which are not known until it is first used."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self._jit = functools.cache(lambda cpu: jax.jit(function, compiler_options=compiler_options(), **options))

    def __call__(self, *args: Any) -> Any:
        return self._jit(on_cpu())(*args)

    def trace(self, *args: Any) -> Any:
        return self._jit(on_cpu()).trace(*args)

    def lower(self, *args: Any) -> Any:
        return self.trace(*args).lower()
