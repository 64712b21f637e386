"""How an agent came from its recipe, which tells whether and how it can be built again."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxrl.core.agent import Agent
from jaxrl.wiring.declarations import Reader

CUSTOM, DEFAULT = "<custom>", "<default>"
"""What an agent's settings record for a Python object: one that the call gave, and the recipe's own."""

_PARTS = ("spaces", "networks", "actor", "learner", "num_envs", "horizon")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Origin:
    """The call that built an agent.

    Attributes:
        name: The recipe's.
        path: The recipe's `module:name`.
        defaults: The recipe's defaults, for the keywords that a call can set and a folder can record.
        given: The keywords of the call.
        call: Those and the preset's, as a folder records them.
        preset: The recipe's preset for an environment's id.
        uses_preset: Whether the preset was to fill in keywords, as on the command line.
        built: The agent as the recipe returned it.
        again: Calls the recipe with any keywords, even those that have no effect, and by default the same spaces.
        chosen: The given keywords that repeat neither a default nor a preset.
        idle: The keywords that have no effect, each with the reason.
        readers: For each keyword that has an effect only if some code reads it, that code.
        conflicts: What the user's own parts contradict, in words.
        inner: The origin of the agent that the recipe got from another, if it did.
        lacks: For an agent that `load` rebuilt, the user's own parts that it was rebuilt without.
    """

    name: str
    path: str
    defaults: Mapping[str, Any]
    given: Mapping[str, Any]
    call: Mapping[str, Any]
    preset: Callable[[str], dict[str, Any]]
    uses_preset: bool
    built: Agent
    again: Callable[..., Agent]
    chosen: Sequence[str] = ()
    idle: Mapping[str, str] = dataclasses.field(default_factory=dict)
    readers: Mapping[str, Sequence[Reader]] = dataclasses.field(default_factory=dict)
    conflicts: Sequence[str] = ()
    inner: "Origin | None" = None
    lacks: frozenset[str] = frozenset()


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


def with_origin(agent: Agent, origin: Origin | None = None, **changes: Any) -> Agent:
    """A recipe's agent, with another origin or with changes to its own."""
    origin = origin or origin_of(agent)
    assert origin
    return dataclasses.replace(agent, settings=Recorded(agent.settings, dataclasses.replace(origin, **changes)))
