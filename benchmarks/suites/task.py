"""One row of the results. Each file in `tasks/` has a list of these, `TASKS`."""

from collections.abc import Callable
from typing import NamedTuple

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
    """

    id: str
    own: Callable[[], Callable[[], int]]
    agent: str
    flags: str
    peer: str = ""

    @property
    def command(self) -> str:
        return f"jaxrl train {self.agent} {self.id} {self.flags}"
