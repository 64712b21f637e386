"""A run's live state, which the host advances by compiled chunks."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import numpy as np

from jaxrl.core.agent import Agent
from jaxrl.core.sharding import spread
from jaxrl.core.transition import Transition
from jaxrl.core.types import Tree
from jaxrl.cpu.platform import ONE_THREAD_OPTIONS, compiler_options
from jaxrl.envs.env import Env
from jaxrl.evaluation.evaluate import Evaluation, EvaluationOptions, play
from jaxrl.evaluation.policy import Policy
from jaxrl.runs.checkpoint import Checkpoint
from jaxrl.training import data_steps, rollouts, turns
from jaxrl.training.devices import Devices
from jaxrl.training.finetuning import Weights, inherit
from jaxrl.training.kin import KinJit
from jaxrl.training.monitor import Monitor
from jaxrl.training.rollouts import Loop
from jaxrl.training.sizes import is_small

# A second run with the same environment, and the same agent or one of its kin, compiles nothing.
_start = KinJit(rollouts.start, static=2)
_empty_monitor = KinJit(rollouts.empty_monitor, static=2)
_chunk = KinJit(rollouts.chunk, static=2, donate=2, tuned=True)
_absorb = KinJit(data_steps.absorb, donate=1)
_inherit = KinJit(inherit, donate=1)
_offline_chunk = KinJit(data_steps.chunk, donate=2, tuned=True)

CHUNK_SECONDS = 0.25


class Runner(Protocol):
    """One or more runs that advance in step. Lists have an entry for each.

    Attributes:
        steps: Each run's environment steps so far.
        rollout_steps: How many a rollout adds.
        offline: Whether they learn from a data set, so that a step is an update.
        intact: Whether their state is at hand, and not in a chunk that failed.
        chunk_seconds: How long a call of `advance` should last.
    """

    steps: int
    rollout_steps: int
    offline: bool
    intact: bool
    chunk_seconds: float

    def advance(self, count: int) -> Sequence[Exception | None]:
        """Runs `count` rollouts and their updates, or fewer if it is halted, and returns what has spoiled each run.

        What an environment raises is raised here, as is a `NonFiniteError` for an action that it was spared. Either
        leaves the run as it was after its last whole rollout.
        """

    def report(self) -> Sequence[dict]:
        """The metrics since the last report."""

    def evaluate(self, env: Env, episodes: int, cap: int) -> Sequence[Evaluation]:
        """Greedy episodes that are the same at each evaluation."""

    def weights(self, run: int) -> Tree:
        """The params, state and step that acting needs."""

    def snapshot(self, run: int) -> Tree:
        """What a checkpoint holds."""


class CompiledRunner:
    """One run in a compiled environment. Each `advance` donates `loop`, so keep no reference to an earlier one."""

    offline, intact, chunk_seconds = False, True, CHUNK_SECONDS

    def __init__(
        self,
        agent: Agent,
        env: Env,
        seed: int,
        checkpoint: Checkpoint | None,
        devices: Devices,
        data: Transition | None = None,
        halt: Callable[[], Any] = bool,
        weights: Weights | None = None,
    ) -> None:
        self.agent, self.env, self.seed, self.devices, self.halt = agent, env, seed, devices, halt
        self.rollout_steps, self.steps = agent.rollout_steps, checkpoint.info["step"] if checkpoint else 0
        self.monitor = self._empty = jax.device_get(_empty_monitor(agent, env))
        restored = checkpoint and checkpoint.restore(_start.eval_shape(agent, env, np.uint32(seed)), "loop")
        with devices.active():
            if restored:
                self.loop = self._placed(restored)
            else:
                self.loop = _start(agent, env, np.uint32(seed))
                if weights is not None:  # Replay is made again, so the first one must go.
                    self.loop = self.loop.replace(train_state=self.loop.train_state.replace(slots={}))
                    self.loop = _inherit(agent, self.loop, weights)
                self.loop = self.loop if data is None else _absorb(agent, self.loop, data)

    def advance(self, count: int) -> list[Exception | None]:
        start, self.intact = self.steps, False
        self.loop, monitor, done = self._chunk(np.int32(count))
        self.monitor, self.steps, self.intact = jax.device_get(monitor), start + done * self.rollout_steps, True
        return [self.monitor.error(start, self.rollout_steps)]

    def report(self) -> list[dict]:
        report, self.monitor = self.monitor.report(), self._empty
        return [report]

    def evaluate(self, env: Env, episodes: int, cap: int) -> list[Evaluation]:
        options = EvaluationOptions(episodes=episodes, seed=evaluation_seed(self.seed), max_steps=cap)
        return [play(Policy(self.agent, *self.weights(0)), env, options, self.halt)]

    def weights(self, run: int) -> Tree:
        return self.devices.local(self.loop.weights)

    def snapshot(self, run: int) -> Tree:
        return {"loop": self.devices.local(self.loop)}

    def _chunk(self, count: np.int32) -> tuple[Loop, Monitor, int]:
        """The new state, and how many rollouts it took in."""
        state = self.loop, self.monitor
        with self.devices.active():
            for call in turns.calls(int(count)):
                state = self._program(*state, call)
        return *state, int(count)

    @functools.cached_property
    def _program(self) -> Callable[..., tuple[Loop, Monitor]]:
        """A call of the chunk."""
        if self.devices.mesh:
            return functools.partial(_chunk, self.agent, self.env)
        return compiled(self.agent, self.env, self.loop, self.monitor, np.int32(1))

    def _placed(self, loop: Loop) -> Loop:
        return _spread(self.agent, loop) if self.devices.mesh else loop


class OfflineRunner(CompiledRunner):
    """One run over a data set, which stays on the devices and out of the checkpoints."""

    offline = True

    def attach(self, data: Transition) -> None:
        """Gives each device a copy."""
        with self.devices.active():
            self._data = _replicated(self.agent, data)

    @functools.cached_property
    def _program(self) -> Callable[..., tuple[Loop, Monitor]]:
        return functools.partial(_offline_chunk, self.agent, self._data)


def compiled(agent: Agent, env: Env, *arguments: Tree) -> Callable[..., tuple[Loop, Monitor]]:
    """A chunk for one device, on as many threads as suit the agent."""
    options = compiler_options(ONE_THREAD_OPTIONS) if is_small(agent) else None
    return _chunk.compile(agent, env, *arguments, options=options)


def evaluation_seed(seed: int) -> int:
    """Not the run's own seed, so that the best policy is not picked on the episodes that `jaxrl eval` plays."""
    return seed ^ 2**31


@KinJit
def _spread(owner: Agent, loop: Loop) -> Loop:
    return loop.spread()


@KinJit
def _replicated(owner: Agent, tree: Tree) -> Tree:
    return spread(tree, None)
