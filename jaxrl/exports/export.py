"""Writes a policy to one file that runs without jaxrl."""

import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax

from jaxrl.core import Agent, Tree
from jaxrl.errors import UsageError, missing_extra
from jaxrl.exports.program import Acting, acting
from jaxrl.exports.to_onnx import to_onnx
from jaxrl.files import replacing

_FRAMES = "jax_traceback_in_locations_limit"


class _Format(NamedTuple):
    name: str
    extra: str
    modules: tuple[str, ...]
    serialize: Callable[[Acting], bytes]


def _to_stablehlo(program: Acting) -> bytes:
    lower = jax.export.export(jax.jit(program.function), platforms=("cpu", "cuda", "rocm", "tpu"))
    frames = jax.config.values[_FRAMES]
    jax.config.update(_FRAMES, 0)  # Or the file would hold the paths of this machine's source files.
    try:
        return bytes(lower(*program.inputs).serialize())
    finally:
        jax.config.update(_FRAMES, frames)


_FORMATS = {
    ".onnx": _Format("ONNX", "onnx", ("jax2onnx", "onnxruntime"), to_onnx),
    ".stablehlo": _Format("StableHLO", "export", ("flatbuffers",), _to_stablehlo),
}


def checked_path(path: str | os.PathLike[str]) -> Path:
    """`path`, if its suffix names a format whose extra is installed."""
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in _FORMATS:
        given = str(path) if isinstance(path, os.PathLike) else path
        raise UsageError(f"The file's suffix chooses the format: end its name in .onnx or .stablehlo; got {given!r}.")
    path = Path(path).expanduser()
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file to write.")
    form = _FORMATS[path.suffix.lower()]
    if not all(map(importlib.util.find_spec, form.modules)):
        raise missing_extra(f"Exporting to {form.name}", form.extra)
    return path


def export(agent: Agent, weights: Tree, path: str | os.PathLike[str]) -> Path:
    """Writes the greedy policy. `weights` are the first three arguments of `agent.act`."""
    path = checked_path(path)
    form = _FORMATS[path.suffix.lower()]
    try:
        content = form.serialize(acting(agent, weights))
    except UsageError:
        raise
    except Exception as error:  # The converters raise whatever they meet, for any operation that they lack.
        reason = (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".")
        other = " StableHLO covers more of JAX: try a .stablehlo file." if form.name == "ONNX" else ""
        raise UsageError(f"This policy cannot be exported to {form.name}: {reason}.{other}") from error
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(content)
    return path
