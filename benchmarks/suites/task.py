"""One row of the results. Each file in `tasks/` has a list of these, `TASKS`."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

COPIES = 32


class Task(NamedTuple):
    """A task of a suite, and how to measure it.

    Attributes:
        id: What `make` is given.
        own: Builds `COPIES` copies from the suite's own API, with its own resets. It returns a function that plays a
            block of random steps, waits for them, and returns how many it played over all copies.
        agent: The recipe for the learning result.
        flags: The rest of `jaxrl train AGENT ID`, with `--steps`.
        peer: A published or peer figure with its source, if there is one.
        keywords: What else `make` is given for the rates.
        episodes: How many episodes score the learning result.
    """

    id: str
    own: Callable[[], Callable[[], int]]
    agent: str
    flags: str
    peer: str = ""
    keywords: Mapping[str, Any] = MappingProxyType({})
    episodes: int = 100

    @property
    def command(self) -> str:
        return f"jaxrl train {self.agent} {self.id} {self.flags}"
