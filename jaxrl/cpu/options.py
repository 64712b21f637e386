"""The options that XLA's compiler is given."""

import os
from typing import Any

import jax

from jaxrl.cpu import platform, work
from jaxrl.cpu.kernels.support import support

# XLA's analysis of live ranges, `xla_cpu_copy_insertion_use_region_analysis`, must stay off: with it, jax 0.10 overwrites a
# loop's carry while a reshaped view of it is still to be read.
CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512}  # LLVM keeps to 256 bits unless told otherwise.
ONE_THREAD_OPTIONS = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_experimental_ynn_fusion_type": "",  # That library's kernels always go through the thread pool.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # Shared buffers leave little to run side by side.
}
GPU_OPTIONS = {"xla_gpu_exclude_nondeterministic_ops": True}
"""Sums are taken in a fixed order, and no kernel is chosen by timing it, so that a seed gives the same run."""


def compiler_options(jaxpr: Any) -> dict[str, Any]:
    """For this program on the default platform, but for any that the user has set in `XLA_FLAGS`."""
    options: dict[str, Any] = {}
    if platform.on_cpu():
        options = CPU_OPTIONS | (ONE_THREAD_OPTIONS if _takes_one_thread(jaxpr) else {})
    elif platform.name() in ("gpu", "cuda", "rocm"):
        options = GPU_OPTIONS
    return {name: value for name, value in options.items() if name not in os.environ.get("XLA_FLAGS", "")}


def _takes_one_thread(jaxpr: Any) -> bool:
    """XLA's own products in bfloat16 are fast only with its threads."""
    is_spread = not jax.sharding.get_abstract_mesh().empty
    return not is_spread and work.is_small(jaxpr) and not (work.has_bfloat16(jaxpr) and not support().machine)
