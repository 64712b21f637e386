"""What the conformance test needs to know about an adapter. Each other file here has a list of these, `CASES`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Case:
    """One task of a suite.

    Attributes:
        id: What `make` is given.
        keywords: What else it is given. They should make episodes short.
        reference: Builds one copy from the suite's own API alone. Its `reset(seed)` returns an observation, and its
            `step(action, key)` returns `(obs, reward, terminated, truncated, info)`, all in the environment's own
            units. A compiled suite gets a key for each. Any other gets an integer seed for its first episode, and
            then None for both. `info` has the numbers that the end of an episode must report.
        ends: The ways in which random play must have ended episodes: "terminated", "truncated" or both.
        steps: How many steps each copy takes.
        instance: Builds an object of the suite that `make` must treat as it does the id.
        tolerance: For floats, relative and absolute.
    """

    id: str
    keywords: dict[str, Any]
    reference: Callable[[], Any]
    ends: Sequence[str] = ("terminated", "truncated")
    steps: int = 40
    instance: Callable[[], Any] | None = None
    tolerance: float = 1e-5
