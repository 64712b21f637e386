"""One row of a table: an agent, a task, and what is measured after training."""

import dataclasses
import functools
import json
from collections.abc import Callable
from typing import Any

import jaxrl as rl


@dataclasses.dataclass(frozen=True, eq=False)
class Experiment:
    """A recipe with its preset for the task and `changes`. All seeds share one compiled agent.

    Attributes:
        env: An id, or a class of `benchmarks.abilities.tasks`.
        measure: `experiment, run, seed -> scores`, for more than the returns.
        scored_on: Other keywords for the task that the final policy plays.
    """

    agent: str
    env: str | type
    steps: int
    changes: dict[str, Any] = dataclasses.field(default_factory=dict)
    env_keywords: dict[str, Any] = dataclasses.field(default_factory=dict)
    episodes: int = 1000
    measure: Callable[["Experiment", rl.Run, int], dict[str, float]] | None = None
    scored_on: dict[str, Any] | None = None
    preset: bool = True

    @property
    def task(self) -> str:
        return self.env if isinstance(self.env, str) else self.env.__name__

    @property
    def keywords(self) -> dict[str, Any]:
        return (rl.agents.preset(self.agent, self.task) if self.preset else {}) | self.changes

    @property
    def setup(self) -> dict[str, Any]:
        """What a result depends on, as JSON."""
        fields = {name: getattr(self, name) for name in ("agent", "env_keywords", "steps", "keywords", "episodes")}
        return json.loads(json.dumps(fields | {"env": self.task}))

    @functools.cached_property
    def environment(self) -> Any:
        return self._made(self.env_keywords)

    @functools.cached_property
    def scoring_environment(self) -> Any:
        return self.environment if self.scored_on is None else self._made(self.scored_on)

    @functools.cached_property
    def built(self) -> rl.Agent:
        return rl.agents.RECIPES[self.agent](self.environment, **self.keywords)

    def _made(self, keywords: dict[str, Any]) -> Any:
        return rl.make(self.env, **keywords) if isinstance(self.env, str) else self.env(**keywords)
