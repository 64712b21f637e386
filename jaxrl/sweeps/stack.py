"""Many runs of a compiled environment in one program, with their states stacked along a first axis."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrl.core import Agent, Transition, Tree
from jaxrl.cpu.platform import compiler_options
from jaxrl.envs.env import CompiledEnv, Env
from jaxrl.envs.teams.joint_agent import joined
from jaxrl.evaluation.evaluate import Evaluation, episode_seed, evaluation_of
from jaxrl.evaluation.playing import compiled_episodes, play_compiled
from jaxrl.limits import size_in_bytes
from jaxrl.programs.floats import with_jitted_learner
from jaxrl.programs.program import Program
from jaxrl.training import data_steps, rollouts, turns
from jaxrl.training.driver import Job
from jaxrl.training.finetuning import InitialWeights, load_weights
from jaxrl.training.runners import CHUNK_SECONDS, evaluation_seed

_AXIS = "runs"
_BYTES_PER_SECOND = 10**8
"""Runs that take turns copy their state in each chunk. To outweigh that, a chunk lasts a second for this much."""


class Stack:
    """The programs for `size` runs whose agents differ only in floats.

    Args:
        factory: Builds an agent from the floats, which are traced.
        floats: Their names.
        env: Where the runs train.
        devices: Those that the runs are dealt to. A CPU takes its share one after another, since each run's matrices
            then stay in the cache. Any other takes it under `vmap`.
        size: How many runs.
    """

    def __init__(
        self, factory: Callable[..., Agent], floats: Sequence[str], env: CompiledEnv, devices: Sequence[Any], size: int
    ) -> None:
        self.factory, self.floats, self.env, self.size = factory, floats, env, size
        self.mesh, self.vectorized = Mesh(np.array(devices), (_AXIS,)), devices[0].platform != "cpu"
        self.extract = Program(_extract, self)
        self.chunk = Program(_chunk, self, donate=1, options=compiler_options())
        self.insert = Program(_insert, self, donate=0)
        self.evaluate = functools.cache(functools.partial(Program, _evaluate, self))

    def each(
        self, function: Callable[..., Tree], floats: Tree, own: Tree, shared: Tree, in_turn: Callable = jax.lax.map
    ) -> Tree:
        """`function(agent, own, shared)` for every run. `floats`, `own` and the result have an axis of runs."""

        def on_device(runs: Tree, shared: Tree) -> Tree:
            def one(run: Tree) -> Tree:
                return function(with_jitted_learner(self.factory(**run[0])), run[1], shared)

            return jax.vmap(one)(runs) if self.vectorized else in_turn(one, runs)

        split, whole = PartitionSpec(_AXIS), PartitionSpec()
        spread = jax.shard_map(on_device, mesh=self.mesh, in_specs=(split, whole), out_specs=split, check_vma=False)
        return spread((floats, own), shared)


def _in_place(one: Callable[[Tree], Tree], runs: Tree) -> Tree:
    """`lax.map` for a result that is like its input. It makes no second stack, which would hold every run's replay."""
    floats, own = runs

    def turn(run: Array, own: Tree) -> Tree:
        new = one(jax.tree.map(lambda x: x[run], (floats, own)))
        return jax.tree.map(lambda stack, x: stack.at[run].set(x), own, new)

    return jax.lax.fori_loop(0, len(jax.tree.leaves(own)[0]), turn, own)


class StackRunner:
    """Runs that are all at the same step. Fewer than the stack's size are padded with repeats."""

    intact = True

    def __init__(
        self, stack: Stack, jobs: Sequence[Job], data: Transition | None, weights: InitialWeights | None
    ) -> None:
        self.stack, self.steps, self._count = stack, jobs[0].steps, len(jobs)
        self.rollout_steps, self.offline = jobs[0].agent.rollout_steps, jobs[0].agent.offline
        data, weights = jax.device_put((data, weights), NamedSharding(stack.mesh, PartitionSpec()))
        self._data = data if self.offline else None
        padded = [jobs[min(run, self._count - 1)] for run in range(stack.size)]
        self._floats = {x: np.array([job.about["point"][x] for job in padded], np.float32) for x in stack.floats}
        self._seeds = np.array([job.seed for job in padded], np.uint32)
        self.loops, monitors = Program(_start, stack)(self._floats, self._seeds, (data, weights))
        self.monitors = self._empty = jax.device_get(monitors)
        copied = 0 if stack.vectorized else size_in_bytes(self.loops) / stack.mesh.size
        self.chunk_seconds = max(CHUNK_SECONDS, copied / _BYTES_PER_SECOND)
        self._weights: list[Tree] | None = None
        template = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), self.loops)
        for run, job in enumerate(jobs):
            if job.checkpoint:
                self.loops = stack.insert(self.loops, job.checkpoint.restore(template, "loop"), run)

    def advance(self, count: int) -> list[Exception | None]:
        monitors, self.intact = self.monitors, False
        for call in turns.calls(count):
            self.loops, monitors = self.stack.chunk(self._floats, self.loops, monitors, call, self._data)
        self.monitors, self._weights = jax.device_get(monitors), None
        start, self.steps, self.intact = self.steps, self.steps + count * self.rollout_steps, True
        return [monitor.error(start, self.rollout_steps) for monitor in self._unstacked(self.monitors)]

    def report(self) -> list[dict]:
        monitors, self.monitors = self.monitors, self._empty
        return [monitor.report() for monitor in self._unstacked(monitors)]

    def evaluate(self, env: Env, episodes: int, cap: int) -> list[Evaluation]:
        seeds = np.array([episode_seed(evaluation_seed(int(seed))) for seed in self._seeds])
        played = jax.device_get(self.stack.evaluate(episodes)(self._floats, (self.loops.weights, seeds), cap))
        return [evaluation_of(compiled_episodes(own)) for own in self._unstacked(played)]

    def weights(self, run: int) -> Tree:
        if self._weights is None:
            self._weights = self._unstacked(jax.tree.map(np.array, self.loops.weights))
        return jax.tree.map(jnp.array, self._weights[run])

    def snapshot(self, run: int) -> Tree:
        return {"loop": self.stack.extract(self.loops, run)}

    def copy(self, source: int, run: int) -> None:
        """Gives a run all the state of another but its random key."""
        loop = self.stack.extract(self.loops, source).replace(key=self.loops.key[run])
        self.loops, self._weights = self.stack.insert(self.loops, loop, run), None

    def set_floats(self, run: int, values: dict[str, float]) -> None:
        """They are arguments of the programs, so nothing is compiled again."""
        for name, value in values.items():
            self._floats[name][run] = value

    def _unstacked(self, tree: Tree) -> list[Tree]:
        leaves, structure = jax.tree.flatten(tree)
        return [jax.tree.unflatten(structure, [x[run] for x in leaves]) for run in range(self._count)]


def _start(stack: Stack, floats: Tree, seeds: Array, given: Tree) -> Tree:
    def start(agent: Agent, seed: Array, given: tuple[Transition | None, InitialWeights | None]) -> Tree:
        (agent, env), (data, weights) = joined(agent, stack.env), given
        loop, monitor = rollouts.start(agent, env, seed), rollouts.empty_monitor(agent, env)
        loop = loop if weights is None else load_weights(agent, loop, weights)
        return loop if data is None else data_steps.with_data(agent, loop, data), monitor

    return stack.each(start, floats, seeds, given)


def _chunk(stack: Stack, floats: Tree, loops: Tree, monitors: Tree, call: Array, data: Transition | None) -> Tree:
    def chunk(agent: Agent, own: Tree, shared: Tree) -> Tree:
        call, data = shared
        if data is None:
            return rollouts.chunk(*joined(agent, stack.env), own[0], own[1], call)
        return data_steps.chunk(agent, data, own[0], own[1], call)

    return stack.each(chunk, floats, (loops, monitors), (call, data), _in_place)


def _evaluate(stack: Stack, episodes: int, floats: Tree, weights_and_seeds: Tree, cap: int) -> Tree:
    def play(agent: Agent, own: Tree, cap: int) -> Tree:
        return play_compiled(*joined(agent, stack.env), episodes, False, own[0], own[1], cap)

    return stack.each(play, floats, weights_and_seeds, cap)


def _insert(stack: Stack, loops: Tree, loop: Tree, run: Array) -> Tree:
    loops = jax.tree.map(lambda all_runs, x: all_runs.at[run].set(x), loops, loop)
    return jax.lax.with_sharding_constraint(loops, NamedSharding(stack.mesh, PartitionSpec(_AXIS)))


def _extract(stack: Stack, loops: Tree, run: Array) -> Tree:
    return jax.tree.map(lambda x: x[run], loops)
