"""Which values a study tries for each keyword."""

import contextlib
import math
import random
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from jaxrl.core import Agent
from jaxrl.errors import UsageError
from jaxrl.recipes.effect import idle, require_effect, same
from jaxrl.recipes.lookup import built_in
from jaxrl.recipes.recipe import Recipe


class Between(NamedTuple):
    """Any number from `low` to `high`. One that spans a factor of ten or more is drawn on a log scale."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:g}..{self.high:g}"


Space = dict[str, Between | list[Any]]

_CHOICES = {
    "gamma": [0.9, 0.95, 0.98, 0.99, 0.995],
    "lam": [0.5, 0.8, 0.9, 0.95, 1.0],
    "entropy": [0.0, 0.001, 0.01, 0.03],
    "epsilon": [0.1, 0.2, 0.3],
    "exploration": [0.01, 0.05, 0.1, 0.2],
    "expectile": [0.6, 0.7, 0.8, 0.9],
}
_FACTORS = {"learning_rate": 10, "reward_scale": 30, "cloning": 10, "critic_penalty": 10, "intrinsic_weight": 10}
_USUAL_FACTOR = 4
_FACTORS |= dict.fromkeys(["tau", "noise", "temperature", "target_kl", "max_kl", "q_weight"], _USUAL_FACTOR)


def default_space(recipe: Recipe, start: Mapping[str, Any]) -> Space:
    """The floats that matter most in our recipes, and every positive one that a user's recipe adds, around `start`.

    Sizes are left out. They change what a step costs, which a study at equal steps would not see.
    """
    ours = {name for x in built_in().values() for name in x.settings.rules()}
    space: Space = {}
    for name, rule in recipe.settings.rules().items():
        if not isinstance(value := start.get(name), float):
            continue
        if name in _CHOICES:
            space[name] = sorted({value, *(x for x in _CHOICES[name] if rule.low <= x <= rule.high)})
        elif value > 0 and (name in _FACTORS or name not in ours):
            factor = _FACTORS.get(name, _USUAL_FACTOR)
            space[name] = Between(max(value / factor, rule.low), min(value * factor, rule.high))
    return space


def in_effect(build: Callable[..., Agent], usual: Space, named: Space) -> Space:
    """Both spaces, without the `usual` keywords that have no effect. A `named` or a fixed one without is refused.

    `build` tolerates any keywords. One counts if it has an effect at the start, or beside some value of a named one.
    """
    start = build().settings
    beside = [{}, *({name: x} for name, values in named.items() for x in values)]
    require_effect(_built(build, beside))
    space: Space = {}
    for name, values in (usual | named).items():
        other = next((x for x in values if not same(x, start[name])), values[0])
        reasons = [idle(x).get(name) for x in _built(build, [point | {name: other} for point in beside])]
        if not reasons or not all(reasons):
            space[name] = values
        elif name in named:
            raise UsageError(f"{name} has no effect, since {reasons[0]}. Take it out of the search.")
    return space


def _built(build: Callable[..., Agent], points: list[dict[str, Any]]) -> list[Agent]:
    agents = []
    for point in points:
        with contextlib.suppress(UsageError):  # A trial there is dropped.
            agents.append(build(**point))
    return agents


def suggested(trial: Any, space: Space) -> dict[str, Any]:
    """A point of the space, from an Optuna trial. A choice is stored as its place, since it may be a tuple."""

    def one(name: str, values: Between | list[Any]) -> Any:
        if not isinstance(values, Between):
            return values[trial.suggest_categorical(name, range(len(values)))]
        suggest = trial.suggest_int if isinstance(values.low, int) else trial.suggest_float
        return suggest(name, *values, log=0 < 10 * values.low <= values.high * (1 + 1e-9))

    return {name: one(name, values) for name, values in space.items()}


def size(space: Space) -> float:
    """How many points it has. A range of floats makes that infinite."""
    return math.prod(math.inf if (x := _parameters(values)) is None else len(x) for values in space.values())


def untried_near(parameters: Mapping[str, Any], space: Space, tried: Collection[frozenset]) -> dict[str, Any]:
    """Draws one of a point's parameters again at a time, until its items are not among those `tried`."""
    near, rng = dict(parameters), random.Random(len(tried))
    while frozenset(near.items()) in tried:
        values = space[name := rng.choice(list(space))]
        near[name] = rng.uniform(*values) if (x := _parameters(values)) is None else rng.choice(x)
    return near


def _parameters(values: Between | list[Any]) -> range | None:
    """What Optuna can store for a keyword, unless it is any float."""
    if not isinstance(values, Between):
        return range(len(values))
    return range(values.low, int(values.high) + 1) if isinstance(values.low, int) else None


def as_parameters(point: Mapping[str, Any], space: Space) -> dict[str, Any]:
    """What Optuna stores for those of a point's values that lie in the space."""
    parameters = {}
    for name, values in space.items():
        value = math.nan if (given := point.get(name)) is None else given
        if isinstance(values, Between) and values.low <= value <= values.high:
            parameters[name] = value
        elif not isinstance(values, Between) and given in values:
            parameters[name] = values.index(given)
    return parameters
