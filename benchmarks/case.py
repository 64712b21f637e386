"""What both harnesses measure: an agent on a task. A peer's interpreter imports this too, and has no jaxrl."""

import dataclasses
import json
import pkgutil
from collections.abc import Sequence
from typing import Any, Self

Settings = dict[str, Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Case:
    """One row or cell of a table. A field with `compare=False` is no setting, since no figure depends on it.

    Attributes:
        label: With the task, it tells the case from the others of its study.
        agent: A recipe's name or `module:name`, one of a peer's algorithms, or "" for none.
        task: An id, or the name of a class in `benchmarks.tasks`.
        keywords: The agent's.
        env: What else `make`, or the class, is given.
        preset: Whether the task's preset applies beneath the keywords, as it does on the command line.
    """

    label: str = dataclasses.field(compare=False)
    agent: str
    task: str
    steps: int | None = None
    keywords: dict[str, Any] = dataclasses.field(default_factory=dict)
    _: dataclasses.KW_ONLY
    env: dict[str, Any] = dataclasses.field(default_factory=dict)
    library: str = "jaxrl"
    preset: bool = dataclasses.field(default=False, compare=False)  # Its values are among the settings.

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def repeats(self) -> Sequence[int | str]:
        """It has a record for each of these."""
        raise NotImplementedError

    def scaled(self, scale: float) -> Self:
        """With a budget that is `scale` times as large."""
        raise NotImplementedError

    def make(self) -> Any:
        """The environment."""
        import jaxrl as rl
        from benchmarks import tasks

        return getattr(tasks, self.task)(**self.env) if hasattr(tasks, self.task) else rl.make(self.task, **self.env)

    def build(self, env: Any, **changes: Any) -> Any:
        """The agent."""
        return self._recipe()(env, **self._given() | changes)

    def settings(self) -> Settings:
        """All that a figure depends on but the code and the seed, with every keyword of the recipe. It is JSON."""
        fields = {x.name: getattr(self, x.name) for x in dataclasses.fields(self) if x.compare}
        return json.loads(json.dumps(fields | {"keywords": self._resolved(self._given())}))

    def differences(self, then: Settings) -> Settings:
        """Those of a record's settings that are not today's. One that is newer than the record had its default."""
        from jaxrl.runs import upgrade

        now, defaults = Case.settings(self), Case.settings(type(self)("", self.agent, self.task, library=self.library))
        kept = upgrade.keywords(upgrade.completed(then["keywords"]), self.agent, now["keywords"])
        keywords = _differing(defaults["keywords"] | kept, now["keywords"])
        return _differing(defaults | then | {"keywords": now["keywords"]}, now) | keywords

    def _recipe(self) -> Any:
        import jaxrl as rl

        return rl.agents.RECIPES.get(self.agent) or pkgutil.resolve_name(self.agent)

    def _given(self) -> dict[str, Any]:
        preset = self._recipe().preset(self.task) if self.preset else {}
        if 0 < preset.get("decay_steps", 0) < (self.steps or 0):
            preset["decay_steps"] = self.steps
        return preset | self.keywords

    def _resolved(self, given: dict[str, Any]) -> dict[str, Any]:
        if self.library != "jaxrl" or not self.agent:
            return given
        settings = self._recipe().settings(**given)
        return {name: getattr(settings, name) for name, rule in settings.rules().items() if not rule.part}


def _differing(then: Settings, now: Settings) -> Settings:
    return {name: then.get(name) for name in then | now if then.get(name, ...) != now.get(name, ...)}
