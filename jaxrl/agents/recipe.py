"""Turns a function of an environment and settings into a recipe: a function of an environment and keywords."""

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, ParamSpec, Self, TypeVar, cast

from jaxrl.agents.offline import OfflineSettings
from jaxrl.agents.origin import Origin, Recorded
from jaxrl.agents.settings import Settings
from jaxrl.core.agent import Agent
from jaxrl.core.errors import UsageError
from jaxrl.core.spaces import Spaces
from jaxrl.envs.env import Env
from jaxrl.envs.make import make

P = ParamSpec("P")
Q = ParamSpec("Q")
S = TypeVar("S", bound=Settings)

CUSTOM = "<custom>"
"""What an agent's settings record for a part that the user replaced."""


class Actions(NamedTuple):
    """The action spaces that a recipe takes."""

    description: str
    includes: Callable[[Spaces], bool]


ANY = Actions("any actions", lambda spaces: True)
BOUNDED = Actions("bounded Box actions", lambda spaces: spaces.continuous and spaces.bounded)
DISCRETE = Actions("Discrete actions", lambda spaces: spaces.discrete)
BOUNDED_OR_DISCRETE = Actions(
    "bounded Box or Discrete actions", lambda spaces: BOUNDED.includes(spaces) or spaces.discrete
)


class Recipe(Generic[P]):
    """`recipe(env, **keywords) -> Agent`. The keywords are the fields of `recipe.settings`."""

    def __init__(
        self,
        name: str,
        summary: str,
        build: Callable[[Spaces, Any], Agent],
        settings: Callable[P, Settings],
        takes: Actions,
    ) -> None:
        self.build, self.settings, self.takes = build, cast(type[Settings], settings), takes
        self.__name__, self.summary = name, summary
        self._preset: Mapping[str, Any] | None = None
        keywords = "".join(f"\n    {name}: {rule.help}" for name, rule in self.settings.rules().items())
        self.__doc__ = f"{summary}\n\nIt takes {takes.description}.\n\nArgs:{keywords}"
        env = inspect.Parameter("env", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        self.__signature__ = inspect.Signature([env, *inspect.signature(settings).parameters.values()])

    def __call__(self, env: Any, *args: P.args, **keywords: P.kwargs) -> Agent:
        """Builds the agent for an environment, anything that `make` takes, or just its `Spaces`."""
        given = self.settings.checked(keywords)
        spaces = self._spaces(env if isinstance(env, Spaces) else make(env), given)
        settings = self.settings(*args, **{**(self._preset or {}), **given})
        rules = self.settings.rules()
        recorded = {
            name: CUSTOM if callable(x) or (rules[name].part and x is not None) else x
            for name, x in vars(settings).items()
        }
        agent = self.build(spaces, settings)
        defaults = {field.name: field.default for field in dataclasses.fields(settings) if not rules[field.name].part}
        again = functools.partial(self, spaces)
        origin = Origin(self.__name__, defaults, given, self._preset is not None, agent, again)
        return dataclasses.replace(agent, name=self.__name__, settings=Recorded(recorded, origin))

    def with_preset(self, keywords: Mapping[str, Any]) -> Self:
        """The same recipe, taking a preset's values for the keywords that a call leaves out."""
        tuned = copy.copy(self)
        tuned._preset = keywords
        return tuned

    @property
    def offline(self) -> bool:
        """Whether its agents learn from a data set and not from an environment."""
        return issubclass(self.settings, OfflineSettings)

    def variant(self, name: str, settings: Callable[Q, Settings], takes: Actions, summary: str) -> "Recipe[Q]":
        """The same recipe with the defaults of a subclass of its settings."""
        return Recipe(name, summary, self.build, settings, takes)

    def _spaces(self, env: Env | Spaces, given: dict[str, Any]) -> Spaces:
        spaces = env if isinstance(env, Spaces) else env.spaces
        if not self.takes.includes(spaces):
            unbounded = self.takes is not DISCRETE and spaces.continuous
            found = f"got {env.action}" if isinstance(env, Spaces) else f"{env.name} has {env.action_space}"
            others = ("iql or bc", "bc or offline_awr") if self.offline else ("sac or ppo", "ppo")
            raise UsageError(
                f"{self.__name__} takes {self.takes.description}, but {' '.join(found.split())}. "
                f"{'Give the space finite bounds, or use' if unbounded else 'Use'} "
                f"{others[not BOUNDED_OR_DISCRETE.includes(spaces)]}."
            )
        if isinstance(env, Env) and env.num_envs is not None and not self.offline:
            given.setdefault("num_envs", env.num_envs)
        return spaces

    def __repr__(self) -> str:
        return f"<recipe {self.__name__}>"


def recipe(settings: Callable[P, S], takes: Actions) -> Callable[[Callable[[Spaces, S], Agent]], Recipe[P]]:
    """The decorator for a function `spaces, settings -> Agent`."""
    return lambda build: Recipe(build.__name__, inspect.getdoc(build) or "", build, settings, takes)
