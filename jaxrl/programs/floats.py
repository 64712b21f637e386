"""An agent's floats, such as its learning rate and discount, as arguments of its programs instead of constants."""

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax import Array

from jaxrl.core import Agent, Aux, Learner, Struct, TrainState, Transition

_JITTED: weakref.WeakKeyDictionary[Agent, Agent] = weakref.WeakKeyDictionary()


def floats_of(subject: Any) -> tuple[float, ...]:
    """Those in the fields of an agent's parts. A 0 stays a constant, since it may remove some work."""
    if isinstance(subject, Agent):
        return tuple(x for part in _parts(subject).values() for x in floats_of(part))
    return tuple(filter(_is_argument, jax.tree.leaves(subject))) if isinstance(subject, Struct) else ()


def with_floats(subject: Any, floats: Sequence[Any]) -> Any:
    """The inverse of `floats_of`, for values that may be traced."""
    return _filled(subject, iter(floats)) if floats else subject


def with_jitted_learner(agent: Agent) -> Agent:
    """The same agent, whose learner is traced once for all its programs and for the checks of its sizes.

    Whatever traces an agent for a run uses this copy. What the user gets back holds the original.
    """
    if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
        return agent
    if agent not in _JITTED:
        _JITTED[agent] = dataclasses.replace(agent, learner=_jitted(agent.learner, floats_of(agent.learner)))
    return _JITTED[agent]


def retrace(agent: Agent) -> None:
    """Makes `with_jitted_learner` start anew, since a variable that the agent's code reads may have changed."""
    _JITTED.pop(agent, None)


class _Jitted(Learner):
    """`learner`, through functions that take its `floats` first.

    If a part needs a plain float, as one that branches on it does, they stay constants. Any other fault is then
    raised again.
    """

    floats: tuple[float, ...]
    learner: Learner = dataclasses.field(metadata={"static": True})
    jitted_init: Callable[..., TrainState]
    jitted_update: Callable[..., tuple[TrainState, Aux]]

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        with contextlib.suppress(Exception):
            return self.jitted_init(self.floats, train_state, batch)
        return self.learner.init(train_state, batch)

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        with contextlib.suppress(Exception):
            return self.jitted_update(self.floats, train_state, batch, key)
        return self.learner.update(train_state, batch, key)

    def replace(self, **changes: Any) -> Any:
        """Another learner has none of these traces."""
        return changes["learner"]


def _jitted(learner: Learner, floats: tuple[float, ...]) -> _Jitted:
    def init(floats: tuple, train_state: TrainState, batch: Transition) -> TrainState:
        return with_floats(learner, floats).init(train_state, batch)

    def update(floats: tuple, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        train_state, aux = with_floats(learner, floats).update(train_state, batch, key)
        return train_state, Aux(aux.metrics)

    return _Jitted(floats, learner, jax.jit(init), jax.jit(update))


def _filled(subject: Any, floats: Iterator[Any]) -> Any:
    if isinstance(subject, Agent):
        return dataclasses.replace(subject, **{name: _filled(x, floats) for name, x in _parts(subject).items()})
    return jax.tree.map(lambda x: next(floats) if _is_argument(x) else x, subject)


def _parts(agent: Agent) -> dict[str, Agent | Struct]:
    values = {field.name: getattr(agent, field.name) for field in dataclasses.fields(agent)}
    return {name: x for name, x in values.items() if isinstance(x, Agent | Struct)}


def _is_argument(x: Any) -> bool:
    return type(x) is float and x != 0
