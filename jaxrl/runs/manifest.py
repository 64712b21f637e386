"""`run.json`: what marks a folder as a run, and the settings that a resumed run must share with it."""

import functools
import importlib.metadata
import json
import platform
from pathlib import Path
from typing import Any

import jaxrl.files as files
from jaxrl.errors import UsageError
from jaxrl.runs import links, upgrade
from jaxrl.runs.checkpoint import FORMAT_VERSION, check_version
from jaxrl.runs.json_text import to_json

NAME = "run.json"
_FORMAT = "jaxrl run"
_PACKAGES = ("jaxrl", "jax", "jaxlib", "dm-haiku", "optax", "distrax", "gymnasium", "numpy")


def new(settings: dict[str, Any]) -> dict[str, Any]:
    """The manifest of a run that starts now, as it will read back: tuples are lists.

    Its `recipe` is kept apart. Like the versions, it says how the run began, and need not be repeated.
    """
    settings = json.loads(to_json(settings, "the settings"))
    began = {"recipe": settings.pop("recipe", None), "unverified": [], "versions": versions()}
    return {"format": _FORMAT, "format_version": FORMAT_VERSION, "settings": settings, **began}


@functools.cache
def versions() -> dict[str, str | None]:
    """Those of Python and of the libraries that shape a run."""
    return {"python": platform.python_version()} | {package: _version(package) for package in _PACKAGES}


def read(folder: Path) -> dict[str, Any]:
    """The folder's manifest in today's format, or an error that says why this is no run folder."""
    path, advice = folder / NAME, "Give the folder that training wrote to."
    if not folder.exists():
        raise UsageError(f"There is no folder {folder}. {advice}")
    links.require_contained(folder)
    if not path.is_file():
        reason = f"it has no {NAME}" if folder.is_dir() else "it is a file"
        raise UsageError(f"{folder} is not a run folder: {reason}. {advice}")
    try:
        manifest = json.loads(path.read_bytes())
    except ValueError:
        manifest = None
    match manifest:
        case {"format": str(kind), "format_version": int(version)} if kind == _FORMAT:
            check_version(path, version)
            given = manifest["recipe"].get("given", []) if isinstance(manifest.get("recipe"), dict) else []
            lists = given, manifest.get("unverified", [])
            if isinstance(manifest.get("settings"), dict) and all(isinstance(x, list) for x in lists):
                return upgrade.manifest(manifest)
    raise UsageError(f"{folder} is not a run folder: its {NAME} is damaged or is not jaxrl's. Give another folder.")


def recipe(manifest: dict[str, Any]) -> dict[str, Any]:
    """The `name` of the user's recipe that made the run, as `module:name`, and its `call`; otherwise `{}`."""
    match manifest.get("recipe"):
        case {"name": str(name), "call": dict(call)} if ":" in name:
            return {"name": name, "call": call}
    return {}


def write(folder: Path, manifest: dict[str, Any]) -> None:
    """Replaces the folder's manifest, atomically."""
    with files.replacing(folder / NAME) as file:
        file.write(to_json(manifest, NAME, indent=2).encode() + b"\n")


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None
