"""A run's live state, and how the host advances it: by compiled chunks, or by steps of a Gymnasium environment."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.agents.offline import OfflineAgent
from jaxrl.core.agent import Agent
from jaxrl.core.errors import NonFiniteError, UsageError
from jaxrl.core.platform import Program
from jaxrl.core.sharding import spread
from jaxrl.core.transition import Transition
from jaxrl.core.types import Tree
from jaxrl.envs.env import CompiledEnv, Env, GymEnv, Stepper
from jaxrl.storage import Checkpoint
from jaxrl.training import data_steps, rollouts
from jaxrl.training.devices import Devices
from jaxrl.training.evaluation import Evaluation, EvaluationOptions, play
from jaxrl.training.monitor import Monitor
from jaxrl.training.policy import Policy
from jaxrl.training.rollouts import Loop

logger = logging.getLogger("jaxrl")

# Agents and environments hash by identity, so a second run with the same pair compiles nothing.
_start = jax.jit(rollouts.start, static_argnums=(0, 1))
_empty_monitor = jax.jit(rollouts.empty_monitor, static_argnums=0)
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
        """Runs `count` rollouts and their updates, and returns what went wrong."""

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
    ) -> None:
        self.agent, self.env, self.seed, self.devices = agent, env, seed, devices
        self.rollout_steps, self.steps = agent.rollout_steps, checkpoint.info["step"] if checkpoint else 0
        self.monitor = self._empty = jax.device_get(_empty_monitor(agent))
        restored = checkpoint and checkpoint.restore(_start.eval_shape(agent, env, np.uint32(seed)), "loop")
        with devices.active():
            if restored:
                self.loop = jax.jit(Loop.spread)(restored) if devices.mesh else restored
            else:
                self.loop = _start(agent, env, np.uint32(seed))
                self.loop = self.loop if data is None else _absorb(agent, self.loop, data)

    def advance(self, count: int) -> list[Exception | None]:
        with self.devices.active():
            error = self._advance(count)
        self.monitor = jax.device_get(self.monitor)
        error = self.monitor.error(self.steps, self.rollout_steps) or error
        self.steps += count * self.rollout_steps
        return [error]

    def report(self) -> list[dict]:
        report, self.monitor = self.monitor.report(), self._empty
        return [report]

    def evaluate(self, env: Env, episodes: int, cap: int) -> list[Evaluation]:
        options = EvaluationOptions(episodes=episodes, seed=evaluation_seed(self.seed), max_steps=cap)
        return [play(Policy(self.agent, *self.weights(0)), env, options)]

    def weights(self, run: int) -> Tree:
        return self.devices.local(self.loop.weights)

    def snapshot(self, run: int) -> Tree:
        return {"loop": self.devices.local(self.loop)}

    def _advance(self, count: int) -> Exception | None:
        self.loop, self.monitor = _chunk(self.agent, self.env, self.loop, self.monitor, np.int32(count))
        return None


class OfflineRunner(CompiledRunner):
    """One run over a data set, which stays on the devices and out of the checkpoints."""

    offline = True

    def attach(self, data: Transition) -> None:
        """Gives each device a copy."""
        with self.devices.active():
            self._data = _replicated(data)

    def _advance(self, count: int) -> Exception | None:
        self.loop, self.monitor = _offline_chunk(self.agent, self._data, self.loop, self.monitor, np.int32(count))
        return None


class GymRunner(CompiledRunner):
    """One run in a Gymnasium environment, stepped from Python around the same compiled `act` and `update`."""

    def attach(self, stepper: Stepper, checkpoint: Checkpoint | None) -> None:
        """Takes this host's environments, and brings them to where the checkpoint left them if that can be done."""
        self._stepper = stepper
        if checkpoint and not stepper.restore(checkpoint.arrays("environment")):
            logger.warning("%s cannot be restored exactly, so the run continues with new episodes.", self.env.name)
            with self.devices.active():
                self.loop = _between_episodes(self.agent, self.loop)

    def snapshot(self, run: int) -> Tree:
        episodes = self._stepper.snapshot()
        # Only process 0 writes, and it has no other host's episodes. The count gives a restart fresh randomness.
        return super().snapshot(run) | {
            "environment": episodes if self.devices.hosts == 1 else {"steps": episodes["steps"]}
        }

    def _advance(self, count: int) -> Exception | None:
        for index in range(count):
            carry, trajectory = self._collect()
            if carry is None:
                return self._blame(trajectory, self.steps + index * self.rollout_steps)
            loop, trajectory = self.loop.replace(carry=()), self.devices.join(trajectory, 1)
            self.loop, self.monitor = _learn(self.agent, loop, carry, self.monitor, trajectory, np.int32(index))
        return None

    def _collect(self) -> tuple[Tree, Transition]:
        """The last carry and the trajectory. At a NaN action, which no environment is given, the carry is None."""
        agent, stepper, devices, weights = self.agent, self._stepper, self.devices, self.loop.weights
        carry, ended = self.loop.carry, np.zeros(agent.num_envs // devices.hosts, bool)
        # Raw keys cross into a compiled call faster, but unwrapping one is a call of its own.
        key = jax.random.key_data(self.loop.key) if agent.horizon > 1 else self.loop.key
        steps: list[tuple] = []
        for t in range(agent.horizon):
            obs = stepper.obs
            carry, chosen = _act(agent, weights, devices.join((obs, ended), 0), carry, key, np.int32(t))
            action, extras = jax.tree.map(devices.own_rows, chosen)
            if not np.isfinite(action["continuous"] if isinstance(action, dict) else action).all():
                mask = ~np.zeros_like(ended) if self.env.masks_steps else None  # type: ignore[attr-defined]
                return None, _stacked([*steps, (obs, action, 0.0 * ended, obs, ended, ended, extras, mask)])
            next_obs, reward, terminated, truncated, mask = stepper.step(action)
            steps.append((obs, action, reward, next_obs, terminated, truncated, extras, mask))
            ended = terminated | truncated
        return carry, _stacked(steps)

    def _blame(self, trajectory: Transition, start: int) -> Exception:
        """The earliest bad number of a rollout that ended at a bad action."""
        metrics = dict.fromkeys(self._empty.metrics.names, jnp.nan) | self._empty.metrics.histograms
        running = jnp.zeros((trajectory.shape[1], 2))
        monitor, _ = self._empty.record(self.agent.spaces, running, trajectory, metrics, jnp.int32(0))
        return monitor.error(start, self.rollout_steps) or NonFiniteError("the action", start + trajectory.reward.size)


@contextlib.contextmanager
def open_runner(
    agent: Agent, env: Env, seed: int, checkpoint: Checkpoint | None, devices: Devices, data: Transition | None = None
) -> Iterator[CompiledRunner]:
    """The runner for this kind of agent and environment, at the start or at a checkpoint."""
    if isinstance(agent, OfflineAgent):
        assert data is not None
        offline = OfflineRunner(agent, env, seed, checkpoint, devices, data)
        offline.attach(data)
        yield offline
        return
    if isinstance(env, CompiledEnv):
        yield CompiledRunner(agent, env, seed, checkpoint, devices, data)
        return
    assert isinstance(env, GymEnv)
    if devices.hosts > 1 and agent.num_envs % jax.device_count():
        raise UsageError(f"Each host steps its share, so num_envs must be a multiple of {jax.device_count()} devices.")
    with env.open(agent.num_envs // devices.hosts, seed + (devices.host << 32)) as stepper:
        runner = GymRunner(agent, env, seed, checkpoint, devices, data)
        runner.attach(stepper, checkpoint)
        yield runner


def evaluation_seed(seed: int) -> int:
    """Not the run's own seed, so that the best policy is not picked on the episodes that `jaxrl eval` plays."""
    return seed ^ 2**31


@functools.partial(jax.jit, static_argnums=0)
def _act(agent: Agent, weights: Tree, seen: tuple[Tree, Array], carry: Tree, key: Array, t: Array) -> Tree:
    (params, state, step), (obs, ended) = weights, seen
    key = jax.random.fold_in(rollouts.rollout_key(jax.random.wrap_key_data(key) if key.ndim else key), t)
    action, carry, extras = agent.act(params, state, step, obs, agent.reset_carry(carry, ended), key)
    return spread((carry, (action, extras)))


@functools.partial(Program, static_argnums=0, donate_argnums=1)
def _learn(
    agent: Agent, loop: Loop, carry: Tree, monitor: Monitor, trajectory: Transition, index: Array
) -> tuple[Loop, Monitor]:
    loop = loop.replace(carry=agent.reset_carry(carry, trajectory.ended[-1]))
    return rollouts.learn(agent, loop, monitor, spread(trajectory, 1), index)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _between_episodes(agent: Agent, loop: Loop) -> Loop:
    return loop.replace(carry=agent.initial_carry(agent.num_envs), running=jnp.zeros_like(loop.running)).spread()


@jax.jit
def _replicated(tree: Tree) -> Tree:
    return spread(tree, None)


def _stacked(steps: list[tuple]) -> Transition:
    *fields, mask = jax.tree.map(lambda *xs: np.array(xs), *steps)
    trajectory = Transition(*fields)
    return trajectory if mask is None else trajectory.with_extras(mask=mask)
