"""Settings for the whole suite, made before JAX starts."""

import os

# The suite is bound by compilation, not by arithmetic.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_backend_optimization_level=0"
os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"

import jax

jax.config.update("jax_num_cpu_devices", 4)
