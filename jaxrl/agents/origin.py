"""How an agent came from its recipe, which tells whether and how it can be built again."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from jaxrl.core.agent import Agent

_PARTS = ("spaces", "networks", "actor", "learner", "num_envs", "horizon")


@dataclasses.dataclass(frozen=True)
class Origin:
    """The call that built an agent.

    Attributes:
        name: The recipe's.
        defaults: The recipe's defaults, for the keywords that a folder can record.
        given: The keywords of the call.
        presets: Whether the task's preset was to fill in others, as on the command line.
        built: The agent as the recipe returned it.
        again: Calls the recipe with the same spaces and any keywords.
        inherited: The defaults and preset that it took from a run folder, if it did.
    """

    name: str
    defaults: Mapping[str, Any]
    given: Mapping[str, Any]
    presets: bool
    built: Agent
    again: Callable[..., Agent]
    inherited: dict[str, Any] | None = None


class Recorded(dict[str, Any]):
    """An agent's `settings` with their origin, which thereby survives `dataclasses.replace`."""

    def __init__(self, values: Mapping[str, Any], origin: Origin | None = None) -> None:
        super().__init__(values)
        self.origin = origin


def origin_of(agent: Agent) -> Origin | None:
    """None for an agent that was built by hand."""
    return getattr(getattr(agent, "settings", None), "origin", None)


def replaced_parts(agent: Agent) -> list[str]:
    """The fields that were replaced after the recipe built it."""
    origin = origin_of(agent)
    return [name for name in _PARTS if origin and getattr(agent, name) is not getattr(origin.built, name)]
