"""The call of a recipe that built an agent, which tells whether and how it can be built again."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxrl.core import Agent
from jaxrl.wiring.declarations import Reader

CUSTOM, DEFAULT = "<custom>", "<default>"
"""What an agent's settings record for a Python object: one that the call gave, and the recipe's own."""

_PARTS = ("spaces", "networks", "actor", "learner", "num_envs", "horizon")


@dataclasses.dataclass(frozen=True, kw_only=True)
class RecipeCall:
    """An agent's `recipe_call`.

    Attributes:
        name: The recipe's.
        path: The recipe's `module:name`.
        given: The keywords of the call.
        keywords: Those and the preset's, as a folder records them.
        uses_preset: Whether the preset was to fill in keywords, as on the command line.
        built: The agent as the recipe returned it.
        again: Repeats the call, for the spaces that it is given.
        chosen: The given keywords that repeat neither a default nor a preset.
        idle: The keywords that have no effect, each with the reason.
        readers: For each keyword that has an effect only if some code reads it, that code.
        conflicts: What the user's own parts contradict, in words.
        lacks: For an agent that `load` rebuilt, the user's own parts that it was rebuilt without.
    """

    name: str
    path: str
    given: Mapping[str, Any]
    keywords: Mapping[str, Any]
    uses_preset: bool
    built: Agent
    again: Callable[..., Agent]
    chosen: Sequence[str]
    idle: Mapping[str, str]
    readers: Mapping[str, Sequence[Reader]]
    conflicts: Sequence[str]
    lacks: frozenset[str] = frozenset()


def call_of(agent: Agent) -> RecipeCall | None:
    """None for an agent that was built by hand, or whose settings are no longer its recipe's."""
    call = getattr(agent, "recipe_call", None)
    return call if call and call.built.settings is agent.settings else None


def replaced_parts(agent: Agent) -> list[str]:
    """The fields that were replaced after the recipe built it."""
    call = call_of(agent)
    return [name for name in _PARTS if call and getattr(agent, name) is not getattr(call.built, name)]
