"""Whether kernels are used in this process, and if not, why."""

import functools
import importlib.util
import os
import platform
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun

from jaxrl.errors import UsageError, warn_once

if TYPE_CHECKING:
    from jaxrl.cpu.kernels.machine import Machine

SWITCH = "JAXRL_KERNELS"
_FFI_VERSIONS = {(0, 3), (0, 4), (0, 5), (0, 6)}
"""Those whose header has been compared with `ffi.py`, as `tests/cpu/kernels/test_ffi.py` does for the installed one."""


class Support(NamedTuple):
    """The machine that kernels are built for, or None. `path` says so in words."""

    machine: "Machine | None"
    path: str


def support() -> Support:
    """The first call with kernels switched on checks them."""
    setting = os.environ.get(SWITCH) or "1"
    if setting not in ("0", "1"):
        raise UsageError(f"{SWITCH} is {setting!r}. Set it to 0 to turn the CPU kernels off, or to 1.")
    return _checked() if setting == "1" else Support(None, f"plain XLA, since {SWITCH}=0")


@functools.cache
def _checked() -> Support:
    if sys.platform != "linux" or platform.machine() != "x86_64":
        return Support(None, "plain XLA, since jaxrl's kernels are for Linux on x86-64")
    if not importlib.util.find_spec("llvmlite"):
        return Support(None, "plain XLA, since jaxrl's kernels need the extra `cpu`")
    try:
        with ThreadPoolExecutor() as thread:  # It has none of this thread's settings of JAX.
            machine = thread.submit(_tested_machine).result()
    except Exception as error:
        warn_once(f"jaxrl's CPU kernels are off, so training is slower: {error}")
        return Support(None, f"plain XLA, since {error}")
    return Support(machine, f"jaxrl's kernels for {'AVX-512' if machine.lanes == 16 else 'AVX2'}")


def _tested_machine() -> "Machine":
    from jaxrl.cpu.kernels.machine import Machine, host_features
    from jaxrl.cpu.kernels.rewrite import with_kernels

    header = (Path(jax.ffi.include_dir()) / "xla/ffi/api/c_api.h").read_text()
    major, minor = (int(re.findall(rf"#define XLA_FFI_API_{part} (\d+)", header)[0]) for part in ("MAJOR", "MINOR"))
    if (major, minor) not in _FFI_VERSIONS:
        raise RuntimeError(f"they have not been checked with version {major}.{minor} of XLA's FFI")
    if not (features := host_features()) >= {"avx2", "fma"}:
        raise RuntimeError("this processor lacks AVX2 or FMA")
    machine = Machine(features, (major, minor))
    x, w = (np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32) for shape in ((384, 128), (128, 16)))
    operands = jax.device_put((x, w), jax.local_devices(backend="cpu")[0])
    with with_kernels(jax.make_jaxpr(lambda x, w: jax.lax.dot(x, w) + np.float32(1))(x, w), machine) as layer:
        lowered = jax.jit(jaxpr_as_fun(layer)).lower(*operands)
    (y,) = lowered.compile()(*operands)
    if not np.array_equal(y, np.einsum("ik,kj", x, w) + 1):
        raise RuntimeError("they gave a wrong result in their self-test")
    return machine
