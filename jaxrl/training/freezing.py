"""Keeps some of an agent's networks as they are while the others learn."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.actors import Act, Wrapper
from jaxrl.core import MAX_STEP, Agent, Apply, Aux, Learner, TrainState, Transition, Tree
from jaxrl.errors import UsageError
from jaxrl.learners.minimize import Minimize, restored
from jaxrl.training import finetuning, probing
from jaxrl.wiring.first_layers import OBSERVATION_GROUPS

Freeze = str | Sequence[str]
EXPLORATION = "the exploration schedule"
"""It is held at its end, so that a trained policy does not act at random through a warm-up."""


def named(freeze: Freeze) -> list[str]:
    """The networks that `train`'s keyword names, as a folder records them."""
    names = [freeze] if isinstance(freeze, str) else freeze
    if not isinstance(names, list | tuple | set) or not all(isinstance(name, str) for name in names):
        raise UsageError(f'freeze takes the names of networks, such as ["policy"]; got {freeze!r:.60}.')
    return sorted(set(names))


def held(freeze: Freeze, agent: Agent, init: Any) -> tuple[str, ...]:
    """The entries of params and state that stay, and `EXPLORATION` if `init` brings a whole policy.

    A network acts as it did only on inputs that are scaled as they were, so a run's statistics stay too.
    """
    networks = [network.name for network, *_ in agent.networks]
    for name in (names := named(freeze)):
        if name not in networks:
            raise UsageError(f"There is no network {name!r} to freeze. This agent has {', '.join(networks)}.")
    if init is None:
        return tuple(names)
    trained = finetuning.has_policy(init, agent)
    statistics = [x for x in OBSERVATION_GROUPS if names and (not isinstance(init, Mapping) or x in init)]
    lost = [x for x in OBSERVATION_GROUPS if names and x in agent.shapes[0].state and x not in statistics]
    if lost and trained and probing.acting_networks(agent) <= set(names):
        raise UsageError(
            "This agent normalizes observations, and the dict given as init has no statistics, so the frozen policy "
            f"would not act as it did. Give init the run, or add run.policy.state[{lost[0]!r}] to the dict under that "
            "name. If the params were trained on raw observations, give the agent normalize=False."
        )
    return (*names, *statistics, *[EXPLORATION] * trained)


def frozen(agent: Agent, names: tuple[str, ...]) -> Agent:
    """`agent`, leaving those entries alone. Its train state keeps its shape, so its run loads as any other."""
    if EXPLORATION in names:
        agent, names = _without_warmup(agent), tuple(name for name in names if name != EXPLORATION)
    if not names:
        return agent

    def is_step(x: Any) -> bool:
        return isinstance(x, Minimize)

    def marked(x: Any) -> Any:
        return x.replace(frozen=(*x.frozen, *networks)) if is_step(x) else x

    networks = [name for name in names if name not in OBSERVATION_GROUPS]
    learner = jax.tree.map(marked, agent.learner, is_leaf=is_step)
    return dataclasses.replace(agent, learner=_Holding(learner, names))


def _without_warmup(agent: Agent) -> Agent:
    return dataclasses.replace(agent, actor=_Trained(agent.actor))


class _Trained(Wrapper):
    """Explores as its actor does once every schedule has ended."""

    def act(self, apply: Apply, step: Array, obs: Tree, carry: Tree, key: Array, *, greedy: bool) -> Act:
        return self.actor.act(
            apply, step if greedy else jnp.full_like(step, float(MAX_STEP)), obs, carry, key, greedy=greedy
        )


class _Holding(Learner):
    """Undoes what learners other than `Minimize` do to the entries."""

    learner: Learner
    names: tuple[str, ...]

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        return self.learner.init(train_state, batch)

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        after, aux = self.learner.update(train_state, batch, key)
        return restored(after, train_state, self.names), aux
