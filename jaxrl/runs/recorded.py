"""The environment that a run folder records."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from jaxrl.envs.env import Env
from jaxrl.envs.make import remake
from jaxrl.errors import UsageError
from jaxrl.runs import trust
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.resuming import Stored


def recorded_env(path: str | os.PathLike[str]) -> Env:
    """The environment that a run was trained in, if its folder can describe it and may be trusted that far."""
    source = recorded_source(path)
    if "id" not in source:
        raise UsageError(f"The run in {path} used {source['name']}, which was built in Python. Name it with --env.")
    if changed := source.get("attributes"):
        raise UsageError(f"The run in {path} set {changed} on {source['id']} in Python. Name it with --env.")
    try:
        trust.require_env(source["id"], source["kwargs"], source.get("wrappers", []), Path(path).expanduser())
    except trust.Untrusted as error:
        raise UsageError(
            f"{error} If you trust it, give the environment yourself with --env, --env-arg and --wrapper. Where only "
            "a module is in question, --import is enough."
        ) from error
    return Stored.at(path).env_as_begun(remake(source))


def recorded_source(path: str | os.PathLike[str]) -> dict[str, Any]:
    """What a folder says of its environment, not yet vetted. It has no say in how many processes are started."""
    source = RunFolder(path).settings.get("env", {})
    with contextlib.suppress(ValueError):
        match source:
            case {"kwargs": str(text)} if isinstance(source.get("id", source.get("name")), str):
                arguments, wrappers = json.loads(text), source.get("wrappers", [])
                if isinstance(arguments, dict) and isinstance(wrappers, list) and all(type(x) is str for x in wrappers):
                    return source | {"kwargs": arguments, "workers": 0}
    raise UsageError(f"The run in {path} does not record an environment as training does. Name one with --env.")


def recorded_arguments(folder: RunFolder) -> dict[str, Any]:
    """The arguments that `make` was given for a run's environment, `action_repeat` among them."""
    try:
        return dict(json.loads(folder.settings["env"]["kwargs"]))
    except (LookupError, TypeError, ValueError) as error:
        raise UsageError(f"The record of the environment in {folder.path} is damaged.") from error
