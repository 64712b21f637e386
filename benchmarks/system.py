"""Names the hardware and the versions that a result came from."""

import importlib.metadata

from jaxrl.bench.device import describe_system


def system() -> str:
    """One line, for a result's row."""
    found = describe_system()
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jax", "gymnasium", "mujoco"))
    return f"{found['processor']}, {found['cores']} core(s), {found['device']}; {versions}"
