"""`run.json`: what marks a folder as a run, and the settings that a resumed run must share with it."""

import functools
import importlib.metadata
import json
import platform
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import jaxrl.files as files
from jaxrl.errors import UsageError
from jaxrl.recipes.lookup import built_in
from jaxrl.runs import links
from jaxrl.runs.checkpoint import FORMAT_VERSION, check_version
from jaxrl.runs.json_text import to_json
from jaxrl.settings.rules import unrecorded_values

NAME = "run.json"
DATA_READER = 2
"""It rises when a correction changes the rows, and so the checksum, that some recorded data is read as."""

_FORMAT = "jaxrl run"
_PACKAGES = ("jaxrl", "jax", "jaxlib", "dm-haiku", "optax", "distrax", "gymnasium", "numpy")


def new(settings: dict[str, Any]) -> dict[str, Any]:
    """The manifest of a run that starts now, as it will read back: tuples are lists.

    Its `defaults` and `recipe` are kept apart. Like the versions, they say how it began, and need not be repeated.
    """
    settings = json.loads(to_json(settings, "the settings"))
    began = {name: settings.pop(name, None) for name in ("recipe", "defaults")}
    began |= {"data_reader": DATA_READER, "versions": versions()}
    return {"format": _FORMAT, "format_version": FORMAT_VERSION, "settings": settings, **began}


@functools.cache
def versions() -> dict[str, str | None]:
    """Those of Python and of the libraries that shape a run."""
    return {"python": platform.python_version()} | {package: _version(package) for package in _PACKAGES}


def read(folder: Path) -> dict[str, Any]:
    """The folder's manifest, or an error that says why this is no run folder.

    Keywords that are newer than the run are filled in with the values that it had, where their rules declare them.
    """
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
            match manifest.get("settings"):
                case {"agent": str(name), "keywords": dict(keywords), "spaces": _} if (
                    keywords and "recipe" not in keywords
                ):
                    keywords |= _unrecorded(name) | keywords
                    return manifest
                case dict():
                    return manifest
    raise UsageError(f"{folder} is not a run folder: its {NAME} is damaged or is not jaxrl's. Give another folder.")


def defaults(manifest: dict[str, Any], recipe: str, unrecorded: Mapping[str, Any]) -> dict[str, Any]:
    """The `recipe`'s defaults and the task's `preset` when the run began.

    The first release did not record them, so they are in `first_defaults.json`, which never changes.
    """
    match manifest["defaults"] if "defaults" in manifest else _first_defaults(recipe, env_name(manifest)):
        case {"recipe": dict(values), "preset": dict(preset), **others}:
            inner = {"inner": others["inner"]} if "inner" in others else {}
            return {"recipe": {**unrecorded, **values}, "preset": preset, **inner}
    return {"recipe": {}, "preset": {}}  # No recipe built its agent.


def inner_defaults(manifest: dict[str, Any], recipe: str) -> dict[str, Any]:
    """Those of a `recipe` that the run's own called. If they were not recorded, they are the first release's."""
    match manifest.get("defaults"):
        case {"inner": dict(inner)}:
            return values if isinstance(values := inner.get(recipe), dict) else {}
    return (_first_defaults(recipe, "") or {}).get("recipe", {})


def recipe(manifest: dict[str, Any]) -> dict[str, Any]:
    """The `name` of the user's recipe that made the run, as `module:name`, and its `call`; otherwise `{}`."""
    match manifest.get("recipe"):
        case {"name": str(name), "call": dict(call)} if ":" in name:
            return {"name": name, "call": call}
    return {}


def env_name(manifest: dict[str, Any]) -> str:
    """The id or the name of the run's environment."""
    match manifest["settings"].get("env"):
        case {"id": str(name)} | {"name": str(name)}:
            return name
    return ""


def write(folder: Path, manifest: dict[str, Any]) -> None:
    """Replaces the folder's manifest, atomically."""
    with files.replacing(folder / NAME) as file:
        file.write(to_json(manifest, NAME, indent=2).encode() + b"\n")


def check_settings(
    folder: Path, recorded: dict[str, Any], given: dict[str, Any], advice: str, within: str = ""
) -> None:
    """Refuses a change to any recorded setting. One that was not recorded is accepted: releases add settings."""
    for key, old in recorded.items():
        now = given.get(key)
        if isinstance(old, dict) and isinstance(now, dict):
            check_settings(folder, old, now, advice, f"{within}{key}.")
        elif within + key == "env.action_mask":  # The spaces say whether a mask is in use.
            continue
        elif key not in given or (old != now and repr(old) != repr(now)):  # NaN differs from itself.
            raise UsageError(
                f"The run in {folder} has {within}{key}={old!r}, but now it is "
                f"{repr(now) if key in given else 'not set'}. {advice}"
            )


def _first_defaults(recipe: str, env: str) -> dict[str, Any] | None:
    first = json.loads(resources.files(__package__).joinpath("first_defaults.json").read_bytes()).get(recipe)
    return first and {"recipe": first["recipe"], "preset": first["presets"].get(env.removeprefix("jaxrl/"), {})}


def _unrecorded(recipe: str) -> dict[str, Any]:
    rules = built_in()[recipe].settings.rules() if recipe in built_in() else {}
    return json.loads(json.dumps(unrecorded_values(rules)))


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None
