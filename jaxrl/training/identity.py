"""`agent.json`: tells whether an agent with the user's own parts is still the one that a run trained."""

import json
import logging
from pathlib import Path
from typing import Any

from jaxrl.core.agent import Agent
from jaxrl.core.errors import UsageError
from jaxrl.recipes.lookup import is_built_in
from jaxrl.recipes.origin import CUSTOM, origin_of, replaced_parts
from jaxrl.recipes.outline import difference, outline, source_checksum
from jaxrl.storage import files, manifest
from jaxrl.storage.folder import has_saved

NAME = "agent.json"

logger = logging.getLogger("jaxrl")


def record(agent: Agent, folder: Path) -> None:
    """Refuses an agent that differs from the one that was saved, and outlines it for the next time."""
    origin = origin_of(agent)
    if origin and is_built_in(origin) and CUSTOM not in origin.call.values() and not replaced_parts(agent):
        (folder / NAME).unlink(missing_ok=True)  # Its keywords say all there is to say.
        return
    if has_saved(folder) and (change := changed(agent, folder)):
        raise UsageError(
            f"The run in {folder} was trained with another agent: {change}. Build the agent as it was, or give a new "
            f"folder. To go on with this one, delete {folder / NAME}."
        )
    with files.replacing(folder / NAME) as file:
        file.write(json.dumps({"versions": _versions(), "outline": outline(agent)}, indent=1).encode())


def changed(agent: Agent, folder: Path, within: tuple[str, ...] = ("",)) -> str | None:
    """How the agent differs from the saved one, in the parts that `within` names.

    Under other versions of the libraries a difference may be theirs, so it is only a warning.
    """
    try:
        saved = json.loads((folder / NAME).read_bytes())
        versions, before = saved["versions"], dict(saved["outline"])
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{folder / NAME} is damaged. Delete it: the run needs it only to check its agent.") from error
    change = difference(before, outline(agent), within)
    if change and versions != _versions():
        logger.warning("The agent differs from that of the run in %s, or the libraries do: %s.", folder, change)
        return None
    return change


def _versions() -> dict[str, Any]:
    return manifest.versions() | {"jaxrl source": source_checksum()}
