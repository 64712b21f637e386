"""Settings for the whole suite, made before JAX starts. Processes that tests launch inherit the environment."""

import atexit
import gc
import importlib.metadata
import os
import shutil
import tempfile

import pytest

# The suite is bound by compilation, not by arithmetic. Each of these flags halves it; later jaxlibs lack the second.
flags = [os.environ.get("XLA_FLAGS", ""), "--xla_backend_optimization_level=0"]
if importlib.metadata.version("jaxlib").startswith("0.10."):
    flags.append("--xla_cpu_use_fusion_emitters=false")
os.environ["XLA_FLAGS"] = " ".join(flags)
os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"

if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="jaxrl-tests-")
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.3"
    atexit.register(shutil.rmtree, os.environ["JAX_COMPILATION_CACHE_DIR"], ignore_errors=True)

import jax  # noqa: E402

jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture(autouse=True, scope="module")
def release_programs():
    """Each compiled kernel holds memory maps, and Linux allows a process about 65,000."""
    yield
    jax.clear_caches()
    gc.collect()
