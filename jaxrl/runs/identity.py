"""`agent.json`: tells whether an agent with the user's own parts is still the one that a run trained."""

import json
from pathlib import Path
from typing import Any

import jax

import jaxrl.files as files
from jaxrl.core.agent import Agent
from jaxrl.errors import UsageError, warn_once
from jaxrl.recipes.lookup import is_all_ours
from jaxrl.recipes.outline import WHOLE, difference, outline, source_checksum
from jaxrl.runs import manifest

NAME = "agent.json"


def record(agent: Agent, folder: Path, *, trained: bool) -> None:
    """Refuses an agent that differs from the one that the folder has `trained`, and outlines it for the next time."""
    if is_all_ours(agent):
        (folder / NAME).unlink(missing_ok=True)
        return
    if trained and not (folder / NAME).exists():
        warn_once(f"There is no {folder / NAME}, so this agent is taken to be the one that was trained there.")
    if trained and (change := changed(agent, folder)):
        raise UsageError(
            f"The run in {folder} was trained with another agent: {change}. Build the agent as it was, or give a new "
            f"folder. To go on with this one, delete {folder / NAME}."
        )
    with files.replacing(folder / NAME) as file:
        file.write(json.dumps({"versions": _versions(), "outline": outline(agent)}, indent=1).encode())


def changed(agent: Agent, folder: Path, within: tuple[str, ...] = ("",)) -> str | None:
    """How the agent differs from the saved one, in the parts that `within` names.

    Under other versions of the libraries, or on another kind of device, a difference may be theirs, so it is only a
    warning.
    """
    try:
        saved = json.loads((folder / NAME).read_bytes())
        versions, before = saved["versions"], dict(saved["outline"])
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{folder / NAME} is damaged. Delete it: the run needs it only to check its agent.") from error
    if versions == _versions():
        return difference(before, outline(agent), within)
    values = {path: x for path, x in before.items() if not path.endswith(WHOLE)}  # Releases add and rename parts.
    if change := difference(values, outline(agent), within):
        warn_once(f"The agent differs from that of the run in {folder}, or the libraries do: {change}.")
    return None


def _versions() -> dict[str, Any]:
    """An array that the user's code computes can round differently on another backend."""
    return manifest.versions() | {"jaxrl source": source_checksum(), "backend": jax.default_backend()}
