"""A run's live state, which the host advances by compiled chunks."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents.offline import OfflineAgent
from jaxrl.core.agent import Agent
from jaxrl.core.apply import named_key
from jaxrl.core.errors import NonFiniteError, UsageError
from jaxrl.core.platform import Program
from jaxrl.core.sharding import spread
from jaxrl.core.transition import Transition
from jaxrl.core.types import Tree
from jaxrl.envs import hosted
from jaxrl.envs.env import CompiledEnv, Env, GymEnv, Outcome, Stepper
from jaxrl.envs.info import Means
from jaxrl.envs.link import Link
from jaxrl.storage import Checkpoint
from jaxrl.training import data_steps, rollouts
from jaxrl.training.devices import Devices
from jaxrl.training.evaluation import Evaluation, EvaluationOptions, play
from jaxrl.training.monitor import Monitor
from jaxrl.training.policy import Policy
from jaxrl.training.rollouts import Loop

logger = logging.getLogger("jaxrl")

_LONG_HORIZON = 8

# Agents and environments hash by identity, so a second run with the same pair compiles nothing.
_start = jax.jit(rollouts.start, static_argnums=(0, 1))
_empty_monitor = jax.jit(rollouts.empty_monitor, static_argnums=(0, 1))
_chunk = Program(rollouts.chunk, static_argnums=(0, 1), donate_argnums=2)
_absorb = jax.jit(data_steps.absorb, static_argnums=0, donate_argnums=1)
_offline_chunk = Program(data_steps.chunk, static_argnums=0, donate_argnums=2)


class Runner(Protocol):
    """One or more runs that advance in step. Lists have an entry for each.

    Attributes:
        steps: Each run's environment steps so far.
        rollout_steps: How many a rollout adds.
        offline: Whether they learn from a data set, so that a step is an update.
    """

    steps: int
    rollout_steps: int
    offline: bool

    def advance(self, count: int) -> Sequence[Exception | None]:
        """Runs `count` rollouts and their updates, or fewer if it is halted, and returns what has spoiled each run.

        What an environment raises is raised here, and leaves the run as it was after its last whole rollout.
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

    offline = False

    def __init__(
        self,
        agent: Agent,
        env: Env,
        seed: int,
        checkpoint: Checkpoint | None,
        devices: Devices,
        data: Transition | None = None,
        halt: Callable[[], Any] = bool,
    ) -> None:
        self.agent, self.env, self.seed, self.devices, self.halt = agent, env, seed, devices, halt
        self.rollout_steps, self.steps = agent.rollout_steps, checkpoint.info["step"] if checkpoint else 0
        self.monitor = self._empty = jax.device_get(_empty_monitor(agent, None if self.offline else env))
        restored = checkpoint and checkpoint.restore(_start.eval_shape(agent, env, np.uint32(seed)), "loop")
        with devices.active():
            if restored:
                self.loop = self._placed(restored)
            else:
                self.loop = _start(agent, env, np.uint32(seed))
                self.loop = self.loop if data is None else _absorb(agent, self.loop, data)

    def advance(self, count: int) -> list[Exception | None]:
        with self.devices.active():
            self.loop, monitor = self._chunk(np.int32(count))
        self.monitor, start = jax.device_get(monitor), self.steps
        self.steps += count * self.rollout_steps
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

    def _chunk(self, count: np.int32) -> tuple[Loop, Monitor]:
        return _chunk(self.agent, self.env, self.loop, self.monitor, count)

    def _placed(self, loop: Loop) -> Loop:
        return jax.jit(Loop.spread)(loop) if self.devices.mesh else loop


class OfflineRunner(CompiledRunner):
    """One run over a data set, which stays on the devices and out of the checkpoints."""

    offline = True

    def attach(self, data: Transition) -> None:
        """Gives each device a copy."""
        with self.devices.active():
            self._data = _replicated(data)

    def _chunk(self, count: np.int32) -> tuple[Loop, Monitor]:
        return _offline_chunk(self.agent, self._data, self.loop, self.monitor, count)


class GymRunner(CompiledRunner):
    """One run in a Gymnasium environment, which the same chunks step through a link."""

    def attach(self, stepper: Stepper, checkpoint: Checkpoint | None, *, overlap: bool) -> None:
        """Takes this host's environments, and brings them to where the checkpoint left them if that can be done."""
        agent, devices, self._stepper, self._infos = self.agent, self.devices, stepper, Means()
        exact = checkpoint and stepper.restore(checkpoint.arrays("environment"))
        share = agent.num_envs // devices.hosts
        self._link = Link(
            stepper,
            self.env.spaces,
            agent.num_envs,
            horizon=agent.horizon,
            rows=slice(devices.host * share, (devices.host + 1) * share),
            start=self.steps,
            on_step=self._note_infos,
            halt=self.halt,
            relay=devices.mesh is not None,
        )
        with devices.active():
            if checkpoint and not exact:
                logger.warning("%s cannot be restored exactly, so the run continues with new episodes.", self.env.name)
                self.loop = _between_episodes(agent, self.loop)
            if overlap and checkpoint and exact and checkpoint.arrays("ahead"):
                shapes = _first_ahead.eval_shape(agent, self.loop, stepper.obs).ahead
                self.loop = self._placed(self.loop.replace(ahead=checkpoint.restore(shapes, "ahead")))
            elif overlap:
                self.loop = _first_ahead(agent, self.loop, devices.join(stepper.obs, 0))
            self._program = _chunk.lower(agent, self.env, self._linked(), self.monitor, np.int32(1)).compile()

    def report(self) -> list[dict]:
        infos, self._infos = self._infos, Means()
        return [super().report()[0] | {f"info/{name}": x for name, x in infos.read().items()}]

    def snapshot(self, run: int) -> Tree:
        loop, episodes = self.devices.local(self.loop), self._stepper.snapshot()
        # Only process 0 writes, and it has no other host's episodes. The count gives a restart fresh randomness.
        episodes = episodes if self.devices.hosts == 1 else {"steps": episodes["steps"]}
        return {"loop": loop.replace(ahead=None), "ahead": loop.ahead, "environment": episodes}

    def advance(self, count: int) -> list[Exception | None]:
        link, horizon, error = self._link, self.agent.horizon, None
        while count and not error:
            # A call that starts afresh is on this thread again. Over a long rollout that is cheaper than relaying.
            relayed, start = link.relays, self.steps
            asked = count if relayed or horizon < _LONG_HORIZON else 1
            loop, monitor = link.run(self._program, self._linked(), self.monitor, np.int32(asked))
            self.loop, self.monitor = loop.replace(envs=None), jax.device_get(monitor)
            done = int(loop.envs.steps) // horizon
            self.steps, count = start + done * self.rollout_steps, count - done
            error = self.monitor.error(start, self.rollout_steps)
            if done < asked and (relayed or link.stopped):
                break
        if error or isinstance(link.error, NonFiniteError | None):
            return [error or link.error]  # type: ignore[list-item]
        raise link.error

    def _linked(self) -> Loop:
        return self.loop.replace(envs=hosted.Copies(self.devices.join(self._link.obs, 0), self._link.number))

    def _note_infos(self, _: Outcome) -> None:
        for info in self._stepper.infos:
            self._infos.add(info)


@contextlib.contextmanager
def open_runner(
    agent: Agent,
    env: Env,
    seed: int,
    checkpoint: Checkpoint | None,
    devices: Devices,
    data: Transition | None,
    halt: Callable[[], Any],
    overlap: bool,
) -> Iterator[CompiledRunner]:
    """The runner for this kind of agent and environment, at the start or at a checkpoint."""
    if isinstance(agent, OfflineAgent):
        assert data is not None
        offline = OfflineRunner(agent, env, seed, checkpoint, devices, data, halt)
        offline.attach(data)
        yield offline
        return
    if isinstance(env, CompiledEnv):
        yield CompiledRunner(agent, env, seed, checkpoint, devices, data, halt)
        return
    assert isinstance(env, GymEnv)
    if devices.hosts > 1 and agent.num_envs % jax.device_count():
        raise UsageError(f"Each host steps its share, so num_envs must be a multiple of {jax.device_count()} devices.")
    with env.open(agent.num_envs // devices.hosts, seed + (devices.host << 32)) as stepper:
        runner = GymRunner(agent, env, seed, checkpoint, devices, data, halt)
        runner.attach(stepper, checkpoint, overlap=overlap)
        yield runner


def evaluation_seed(seed: int) -> int:
    """Not the run's own seed, so that the best policy is not picked on the episodes that `jaxrl eval` plays."""
    return seed ^ 2**31


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _first_ahead(agent: Agent, loop: Loop, obs: Tree) -> Loop:
    return rollouts.choose_ahead(agent, loop, obs, named_key(loop.key, "ahead"))


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _between_episodes(agent: Agent, loop: Loop) -> Loop:
    return loop.replace(carry=agent.initial_carry(agent.num_envs), running=jnp.zeros_like(loop.running)).spread()


@jax.jit
def _replicated(tree: Tree) -> Tree:
    return spread(tree, None)
