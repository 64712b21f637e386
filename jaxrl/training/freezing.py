"""Keeps some of an agent's networks as they are while the others learn."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax import Array

from jaxrl.core.agent import Agent
from jaxrl.core.learner import Learner, TrainState
from jaxrl.core.summaries import Aux
from jaxrl.core.transition import Transition
from jaxrl.errors import UsageError
from jaxrl.learners.minimize import Minimize, restored
from jaxrl.wiring.normalize import OBSERVATION_GROUPS

Freeze = str | Sequence[str]


def named(freeze: Freeze) -> list[str]:
    """The networks that `train`'s keyword names, as a folder records them."""
    names = [freeze] if isinstance(freeze, str) else freeze
    if not isinstance(names, list | tuple | set) or not all(isinstance(name, str) for name in names):
        raise UsageError(f'freeze takes the names of networks, such as ["policy"]; got {freeze!r:.60}.')
    return sorted(set(names))


def held(freeze: Freeze, agent: Agent, init: Any) -> tuple[str, ...]:
    """The entries of params and state that stay.

    A network acts as it did only on inputs that are scaled as they were, so a run's statistics stay too.
    """
    networks = [network.name for network, *_ in agent.networks]
    for name in (names := named(freeze)):
        if name not in networks:
            raise UsageError(f"There is no network {name!r} to freeze. This agent has {', '.join(networks)}.")
    has_statistics = init is not None and not isinstance(init, Mapping)
    return (*names, *(OBSERVATION_GROUPS if names and has_statistics else ()))


def frozen(agent: Agent, names: tuple[str, ...]) -> Agent:
    """`agent`, leaving those entries alone. Its train state keeps its shape, so its run loads as any other."""
    if not names:
        return agent

    def is_step(x: Any) -> bool:
        return isinstance(x, Minimize)

    def marked(x: Any) -> Any:
        return x.replace(frozen=(*x.frozen, *networks)) if is_step(x) else x

    networks = [name for name in names if name not in OBSERVATION_GROUPS]
    learner = jax.tree.map(marked, agent.learner, is_leaf=is_step)
    return dataclasses.replace(agent, learner=_Holding(learner, names))


class _Holding(Learner):
    """Undoes what learners other than `Minimize` do to the entries."""

    learner: Learner
    names: tuple[str, ...]

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        return self.learner.init(train_state, batch)

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        after, aux = self.learner.update(train_state, batch, key)
        return restored(after, train_state, self.names), aux

    def only_storing(self) -> Learner | None:
        storing = self.learner.only_storing()
        return storing and self.replace(learner=storing)
