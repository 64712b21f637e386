"""Many runs of a compiled environment in one program."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxrl.core.agent import Agent
from jaxrl.core.transition import Transition
from jaxrl.core.types import Tree
from jaxrl.core.weak_jit import WeakJit
from jaxrl.envs.env import CompiledEnv, Env
from jaxrl.envs.teams.joint_agent import joined
from jaxrl.evaluation.evaluate import Evaluation, episode_seed, evaluation_of
from jaxrl.evaluation.playing import compiled_episodes, play_compiled
from jaxrl.limits import size_in_bytes
from jaxrl.runs.checkpoint import Checkpoint
from jaxrl.training import data_steps, rollouts, turns
from jaxrl.training.finetuning import Weights, inherit
from jaxrl.training.freezing import frozen
from jaxrl.training.runners import CHUNK_SECONDS, evaluation_seed

_AXIS = "runs"
_BYTES_PER_SECOND = 10**8
"""Runs that take turns copy their state in each chunk. To outweigh that, a chunk lasts a second for this much."""


@dataclasses.dataclass(frozen=True)
class Family:
    """Agents that differ only in floats, and so share one compilation.

    Attributes:
        factory: Builds an agent from keywords.
        fixed: The keywords that all share, as pairs.
        env: Where they train.
        mesh: The devices that the runs are dealt to.
        vectorized: Whether a device runs its share under `vmap`, or one after another. On a CPU the second is the
            faster, since each run's matrices then stay in the cache.
        held: What is frozen.
    """

    factory: Callable[..., Agent]
    fixed: tuple[tuple[str, Any], ...]
    env: CompiledEnv
    mesh: Mesh
    vectorized: bool
    held: tuple[str, ...] = ()

    @classmethod
    def on(
        cls, devices: Sequence[Any], factory: Callable[..., Agent], fixed: dict[str, Any], env: CompiledEnv
    ) -> "Family":
        """With the strategy that suits the devices."""
        return cls(factory, tuple(fixed.items()), env, Mesh(np.array(devices), (_AXIS,)), devices[0].platform != "cpu")

    def agent(self, floats: dict[str, Any]) -> Agent:
        """One of them. The floats may be traced."""
        return frozen(self.factory(**dict(self.fixed), **floats), self.held)

    def each(
        self, function: Callable[..., Tree], floats: Tree, own: Tree, shared: Tree, in_turn: Callable = jax.lax.map
    ) -> Tree:
        """`function(agent, own, shared)` for every run. `floats`, `own` and the result have an axis of runs."""

        def on_device(runs: Tree, shared: Tree) -> Tree:
            def one(run: Tree) -> Tree:
                return function(self.agent(run[0]), run[1], shared)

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


@functools.lru_cache(maxsize=4)
def _kept(family: Family) -> Family:
    """No one agent owns a family's programs. Those of the latest few stay, so that another sweep can use them."""
    return family


class WaveRunner:
    """`size` runs of a family, all at the same step. Fewer are padded with repeats, so as not to compile again."""

    intact = True

    def __init__(
        self,
        family: Family,
        floats: Sequence[dict[str, float]],
        seeds: Sequence[int],
        checkpoints: Sequence[Checkpoint | None],
        size: int,
        agent: Agent,
        data: Transition | None,
        weights: Weights | None = None,
    ) -> None:
        self.family = family = _kept(family)
        self.rollout_steps, self._count = agent.rollout_steps, len(seeds)
        data, weights = jax.device_put((data, weights), NamedSharding(family.mesh, PartitionSpec()))
        self.offline = agent.offline
        self._data = data if self.offline else None
        order = np.minimum(np.arange(size), self._count - 1)
        self._floats = {name: np.array([floats[run][name] for run in order], np.float32) for name in floats[0]}
        self._seeds = np.array(seeds, np.uint32)[order]
        self.loops, monitors = _start(family, self._floats, self._seeds, (data, weights))
        self.monitors = self._empty = jax.device_get(monitors)
        copied = 0 if family.vectorized else size_in_bytes(self.loops) / family.mesh.size
        self.chunk_seconds = max(CHUNK_SECONDS, copied / _BYTES_PER_SECOND)
        self._weights: list[Tree] | None = None
        self.steps = checkpoints[0].info["step"] if checkpoints[0] else 0
        template = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), self.loops)
        for run, checkpoint in enumerate(checkpoints):
            if checkpoint:
                self.loops = _insert(family, self.loops, checkpoint.restore(template, "loop"), run)

    def advance(self, count: int) -> list[Exception | None]:
        monitors, self.intact = self.monitors, False
        for call in turns.calls(count):
            self.loops, monitors = _chunk(self.family, self._floats, self.loops, monitors, call, self._data)
        self.monitors, self._weights = jax.device_get(monitors), None
        start, self.steps, self.intact = self.steps, self.steps + count * self.rollout_steps, True
        return [monitor.error(start, self.rollout_steps) for monitor in self._unstacked(self.monitors)]

    def report(self) -> list[dict]:
        monitors, self.monitors = self.monitors, self._empty
        return [monitor.report() for monitor in self._unstacked(monitors)]

    def evaluate(self, env: Env, episodes: int, cap: int) -> list[Evaluation]:
        seeds = np.array([episode_seed(evaluation_seed(int(seed))) for seed in self._seeds])
        played = jax.device_get(_evaluate(self.family, episodes, self._floats, (self.loops.weights, seeds), cap))
        return [evaluation_of(compiled_episodes(own)) for own in self._unstacked(played)]

    def weights(self, run: int) -> Tree:
        if self._weights is None:
            self._weights = self._unstacked(jax.tree.map(np.array, self.loops.weights))
        return jax.tree.map(jnp.array, self._weights[run])

    def snapshot(self, run: int) -> Tree:
        return {"loop": _extract(self.family, self.loops, run)}

    def copy(self, source: int, run: int) -> None:
        """Gives a run all the state of another but its random key."""
        loop = _extract(self.family, self.loops, source).replace(key=self.loops.key[run])
        self.loops, self._weights = _insert(self.family, self.loops, loop, run), None

    def set_floats(self, run: int, values: dict[str, float]) -> None:
        """They are arguments of the programs, so nothing is compiled again."""
        for name, value in values.items():
            self._floats[name][run] = value

    def _unstacked(self, tree: Tree) -> list[Tree]:
        leaves, structure = jax.tree.flatten(tree)
        return [jax.tree.unflatten(structure, [x[run] for x in leaves]) for run in range(self._count)]


@WeakJit
def _start(family: Family, floats: Tree, seeds: Array, given: Tree) -> Tree:
    def start(agent: Agent, seed: Array, given: tuple[Transition | None, Weights | None]) -> Tree:
        (agent, env), (data, weights) = joined(agent, family.env), given
        loop, monitor = rollouts.start(agent, env, seed), rollouts.empty_monitor(agent, env)
        loop = loop if weights is None else inherit(agent, loop, weights)
        return loop if data is None else data_steps.absorb(agent, loop, data), monitor

    return family.each(start, floats, seeds, given)


@functools.partial(WeakJit, donate=2, tuned=True)
def _chunk(family: Family, floats: Tree, loops: Tree, monitors: Tree, call: Array, data: Transition | None) -> Tree:
    def chunk(agent: Agent, own: Tree, shared: Tree) -> Tree:
        call, data = shared
        if data is None:
            return rollouts.chunk(*joined(agent, family.env), own[0], own[1], call)
        return data_steps.chunk(agent, data, own[0], own[1], call)

    return family.each(chunk, floats, (loops, monitors), (call, data), _in_place)


@functools.partial(WeakJit, static=2)
def _evaluate(family: Family, episodes: int, floats: Tree, weights_and_seeds: Tree, cap: int) -> Tree:
    def play(agent: Agent, own: Tree, cap: int) -> Tree:
        return play_compiled(*joined(agent, family.env), episodes, False, own[0], own[1], cap)

    return family.each(play, floats, weights_and_seeds, cap)


@functools.partial(WeakJit, donate=1)
def _insert(family: Family, loops: Tree, loop: Tree, run: Array) -> Tree:
    loops = jax.tree.map(lambda stack, x: stack.at[run].set(x), loops, loop)
    return jax.lax.with_sharding_constraint(loops, NamedSharding(family.mesh, PartitionSpec(_AXIS)))


@WeakJit
def _extract(owner: Family, loops: Tree, run: Array) -> Tree:
    return jax.tree.map(lambda x: x[run], loops)
