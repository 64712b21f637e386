"""Runs in a compiled environment that differ only in seeds and floats, and so share their programs."""

import abc
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from jax import Array

from jaxrl.core import Agent, Transition, Tree
from jaxrl.envs.env import CompiledEnv, Env
from jaxrl.envs.teams.joint_agent import joined
from jaxrl.evaluation.evaluate import Evaluation, episode_seed, evaluation_of
from jaxrl.evaluation.playing import compiled_episodes, play_compiled
from jaxrl.learners.averaged import for_policy
from jaxrl.programs.floats import with_jitted_learner
from jaxrl.training import data_steps, rollouts
from jaxrl.training.driver import Job
from jaxrl.training.finetuning import InitialWeights, load_weights
from jaxrl.training.monitor import Monitor
from jaxrl.training.runners import CHUNK_SECONDS, evaluation_seed


class Family(abc.ABC):
    """Their programs. Each takes the floats, then what is a run's own, and then what all the runs share.

    Args:
        factory: Builds an agent from the floats, which are traced.
        floats: Their names.
        env: Where the runs train.
        size: The most runs that train at once.
    """

    def __init__(self, factory: Callable[..., Agent], floats: Sequence[str], env: CompiledEnv, size: int) -> None:
        self.factory, self.floats, self.env, self.size = factory, floats, env, size

    @abc.abstractmethod
    def open(
        self, jobs: Sequence[Job], data: Transition | None, weights: InitialWeights | None
    ) -> AbstractContextManager["FamilyRunner"]:
        """The runner of some runs that are all at the same step."""

    def apply(self, function: Callable[..., Tree], floats: Tree, own: Tree, shared: Tree) -> Tree:
        """`function(agent, own, shared)`, for the agent with these floats."""
        return function(with_jitted_learner(self.factory(**floats)), own, shared)


def start(family: Family, floats: Tree, seed: Array, given: Tree) -> Tree:
    """The first state and an empty monitor."""

    def begin(agent: Agent, seed: Array, given: tuple[Transition | None, InitialWeights | None]) -> Tree:
        (agent, env), (data, weights) = joined(agent, family.env), given
        loop, monitor = rollouts.start(agent, env, seed), rollouts.empty_monitor(agent, env)
        loop = loop if weights is None else load_weights(agent, loop, weights)
        return loop if data is None else data_steps.with_data(agent, loop, data), monitor

    return family.apply(begin, floats, seed, given)


def chunk(family: Family, floats: Tree, loop: Tree, monitor: Tree, count: Array, data: Transition | None) -> Tree:
    """The state and the monitor after so many rollouts."""

    def advance(agent: Agent, own: Tree, shared: Tree) -> Tree:
        count, data = shared
        if data is None:
            return rollouts.chunk(*joined(agent, family.env), own[0], own[1], count)
        return data_steps.chunk(agent, data, own[0], own[1], count)

    return family.apply(advance, floats, (loop, monitor), (count, data))


def evaluate(family: Family, episodes: int, floats: Tree, weights: Tree, seed: Array, cap: int) -> Tree:
    """Greedy episodes, as arrays."""

    def play(agent: Agent, own: Tree, cap: int) -> Tree:
        (params, state, step), seed = own
        return play_compiled(*joined(agent, family.env), episodes, False, (*for_policy(params, state), step), seed, cap)

    return family.apply(play, floats, (weights, seed), cap)


class FamilyRunner(abc.ABC):
    """A `Runner` of such runs. A subclass holds their states, and calls the programs."""

    intact, chunk_seconds = True, CHUNK_SECONDS

    def __init__(self, family: Family, jobs: Sequence[Job]) -> None:
        self.steps, self.rollout_steps, self.offline = jobs[0].steps, jobs[0].agent.rollout_steps, jobs[0].agent.offline
        self._floats = [{name: np.float32(job.about["point"][name]) for name in family.floats} for job in jobs]
        self._episode_seeds = [episode_seed(evaluation_seed(job.seed)) for job in jobs]
        self._unreported: list[Monitor] = []

    def advance(self, count: int) -> list[Exception | None]:
        start, self.intact = self.steps, False
        self._unreported = self._advance(count)
        self.steps, self.intact = start + count * self.rollout_steps, True
        return [monitor.error(start, self.rollout_steps) for monitor in self._unreported]

    def report(self) -> list[dict]:
        monitors, self._unreported = self._unreported, []
        return [monitor.report() for monitor in monitors]

    def evaluate(self, env: Env, episodes: int, cap: int) -> list[Evaluation]:
        return [evaluation_of(compiled_episodes(played)) for played in self._play(episodes, cap)]

    def set_floats(self, run: int, values: dict[str, float]) -> None:
        """They are arguments of the programs, so nothing is compiled again."""
        self._floats[run] = {name: np.float32(x) for name, x in values.items()}

    @abc.abstractmethod
    def copy(self, source: int, run: int) -> None:
        """Gives a run all the state of another but its random key."""

    @abc.abstractmethod
    def _advance(self, count: int) -> list[Monitor]:
        """Each run's monitor after `count` more rollouts, on the host. They start empty if none is unreported."""

    @abc.abstractmethod
    def _play(self, episodes: int, cap: int) -> list[Any]:
        """Each run's result of `evaluate`, on the host."""
