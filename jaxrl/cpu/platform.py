"""Tells the platform, so that no trick for the CPU reaches an accelerator."""

import contextlib
import contextvars
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager

import jax

from jaxrl.errors import UsageError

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


def name() -> str:
    """The platform that new programs run on. It starts JAX, so never call it on import."""
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return getattr(device, "platform", device) or jax.default_backend()


def on_cpu() -> bool:
    """Whether what is traced now may use the tricks for a CPU."""
    return not _PORTABLE.get() and name() == "cpu"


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
