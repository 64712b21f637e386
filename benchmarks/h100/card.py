"""An H100 that is only described. XLA's GPU compiler builds programs for it, and none of them can run."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental import topologies

from benchmarks.h100.counting import launches

_PROPERTIES = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 84_929_347_584,
    "memory_bandwidth": 3_352_320_000_000,
    "cuda_compute_capability": "{ major: 9 }",
}
_SOFTWARE = 'platform_name: "CUDA" runtime_version { major: 13 } dnn_version_info { major: 9 minor: 7 }'


@functools.cache
def device() -> Any:
    hardware = " ".join(f"{name}: {value}" for name, value in _PROPERTIES.items())
    config = f'gpu_device_info {{ {hardware} }} {_SOFTWARE} device_description_str: "NVIDIA H100 80GB HBM3"'
    return topologies.get_topology_desc(platform="cuda", target_config=config, topology="1x1x1").devices[0]


def placed(shapes: Any) -> Any:
    """Arguments with these shapes, on the card."""
    there = jax.sharding.SingleDeviceSharding(device())
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=there, weak_type=x.weak_type), shapes)


def figures(build: Callable[[], Any]) -> dict[str, float]:
    """Of the program that `build` traces and compiles. The seconds are this process's, over all its threads."""
    _load_compiler()
    start = time.process_time()
    compiled = build()
    seconds, memory = time.process_time() - start, compiled.memory_analysis()
    sizes = {"state_bytes": memory.argument_size_in_bytes, "temporary_bytes": memory.temp_size_in_bytes}
    return launches(compiled.as_text()) | sizes | {"seconds": round(seconds, 1)}


@functools.cache
def _load_compiler() -> None:
    """So that the first program is not charged for it."""
    jax.jit(lambda x: jax.numpy.tanh(x @ x)).lower(placed(jax.ShapeDtypeStruct((64, 64), "float32"))).compile()
