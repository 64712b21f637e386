"""Refuses the keywords of a call that cannot take effect."""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax

from jaxrl.core import Agent
from jaxrl.errors import UsageError
from jaxrl.recipes.call import RecipeCall, call_of
from jaxrl.settings.rules import Rule

_TOLERATING = contextvars.ContextVar("tolerating", default=False)


@contextlib.contextmanager
def tolerating() -> Iterator[None]:
    """Recipes refuse no keyword for lack of effect in the block: its values are on record, or are judged later."""
    token = _TOLERATING.set(True)
    try:
        yield
    finally:
        _TOLERATING.reset(token)


def idle(agent: Agent) -> Mapping[str, str]:
    """The keywords that have no effect on this agent, whether they were given or not, each with the reason."""
    return _unread(agent, call, call.readers) | dict(call.idle) if (call := call_of(agent)) else {}


def require_effect(agents: Iterable[Agent]) -> None:
    """Refuses a keyword that was given and has no effect in any of the agents, such as those of a grid."""
    calls = {agent: call for agent in agents if (call := call_of(agent))}
    if _TOLERATING.get():
        return
    for call in calls.values():
        for conflict in call.conflicts:
            raise UsageError(conflict)
    for name, call in {name: x for x in calls.values() for name in x.chosen}.items():
        reasons = (x.idle.get(name) or _unread(agent, x, [name]).get(name) for agent, x in calls.items())
        if (reason := next(reasons)) and all(reasons):
            remedy = "Leave it out" if name in call.idle else "Read it there, or leave it out"
            raise UsageError(f"{name} has no effect in {call.name}, since {reason}. {remedy}.")


def _unread(agent: Agent, call: RecipeCall, names: Iterable[str]) -> dict[str, str]:
    """Those of the keywords that nothing reads, each with the reason. A closure reads one only when it is traced."""

    def so_far() -> dict[str, str]:
        readers = {name: call.readers[name] for name in names if name in call.readers and name not in call.idle}
        return {name: xs[0].otherwise for name, xs in readers.items() if not any(name in x.read for x in xs)}

    if so_far():
        with contextlib.suppress(Exception):  # Training says what is wrong with an agent that cannot be traced.
            jax.eval_shape(lambda now, batch: agent.update(now, batch, jax.random.key(0)), *agent.shapes)
    return so_far()


def unmet(rules: Mapping[str, Rule], settings: Mapping[str, Any]) -> dict[str, str]:
    """The keywords whose `needs` or `unless` rules them out, each with the reason."""
    reasons = {}
    for name, rule in rules.items():
        if rule.needs and not _is_on(settings[rule.needs]):
            reasons[name] = f"it needs {rule.needs}, which is {settings[rule.needs]}"
        elif rule.unless and _is_on(settings[rule.unless]):
            reasons[name] = f"{rule.unless} takes its place"
    return reasons


def _is_on(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer) or bool(value)


def chosen(given: Mapping[str, Any], defaults: Mapping[str, Any], presets: Iterable[Mapping[str, Any]]) -> list[str]:
    """The keywords that the caller chose: those that repeat neither a default nor a preset that was passed.

    Python asks for a preset by passing all its keywords, perhaps with some of the values changed.
    """
    repeated = {name for name, x in given.items() if isinstance(x, jax.core.Tracer) or same(x, defaults[name])}
    for preset in (x for x in presets if x.keys() <= given.keys()):
        repeated |= {name for name, x in preset.items() if same(given[name], x)}
    return [name for name in given if name not in repeated]


def same(first: Any, second: Any) -> bool:
    """Whether two values of a keyword are known to be equal. A file has lists for tuples, and a sweep traces floats."""
    first, second = (list(x) if isinstance(x, tuple) else x for x in (first, second))
    return (first == second) is True
