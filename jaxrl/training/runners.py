"""Drives rollouts from the host: in one compiled chunk, or step by step around a Gymnasium environment."""

import contextlib
import functools
import logging
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.agent import Agent
from jaxrl.core.errors import NonFiniteError
from jaxrl.core.transition import Transition
from jaxrl.core.types import Tree
from jaxrl.envs.env import CompiledEnv, Env, GymEnv, Stepper
from jaxrl.storage import Checkpoint
from jaxrl.training import rollouts
from jaxrl.training.monitor import Monitor
from jaxrl.training.rollouts import Loop

logger = logging.getLogger("jaxrl")

# Agents and environments hash by identity, so a second run with the same pair compiles nothing.
_start = jax.jit(rollouts.start, static_argnums=(0, 1))
_empty_monitor = jax.jit(rollouts.empty_monitor, static_argnums=0)
_chunk = jax.jit(rollouts.chunk, static_argnums=(0, 1), donate_argnums=2)


class Runner:
    """A run's live state, for a compiled environment.

    Attributes:
        loop: The state on the device. Each `advance` donates it, so keep no reference to an earlier one.
        monitor: What has happened since the last `report`.
        steps: Environment steps so far.
    """

    def __init__(self, agent: Agent, env: Env, seed: int, checkpoint: Checkpoint | None) -> None:
        self.agent, self.env = agent, env
        key = jax.random.key(np.uint32(seed))
        if checkpoint is None:
            self.loop, self.steps = _start(agent, env, key), 0
        else:
            self.loop, self.steps = (
                checkpoint.restore(_start.eval_shape(agent, env, key), "loop"),
                checkpoint.info["step"],
            )
        self.monitor = self._empty = jax.device_get(_empty_monitor(agent))

    def advance(self, count: int) -> None:
        """Runs `count` rollouts and their updates, and raises if any met a NaN."""
        self._advance(count)
        self.monitor = jax.device_get(self.monitor)
        self.monitor.check(self.steps, self.agent.rollout_steps)
        self.steps += count * self.agent.rollout_steps

    def report(self) -> dict[str, float | np.ndarray]:
        """The metrics since the last report."""
        report, self.monitor = self.monitor.report(), self._empty
        return report

    def snapshot(self) -> Tree:
        """What a checkpoint holds."""
        return {"loop": self.loop}

    def check_params(self) -> None:
        """Raises if the latest update, which no loss has read yet, broke the params."""
        for name, params in self.loop.train_state.params.items():
            if not all(np.isfinite(np.array(x, np.float32)).all() for x in jax.tree.leaves(params)):
                raise NonFiniteError(f"the params of {name!r}", self.steps)

    def _advance(self, count: int) -> None:
        self.loop, self.monitor = _chunk(self.agent, self.env, self.loop, self.monitor, np.int32(count))


class GymRunner(Runner):
    """Steps a Gymnasium environment from Python, around the same compiled `act` and `update`."""

    def __init__(self, agent: Agent, env: Env, seed: int, checkpoint: Checkpoint | None, stepper: Stepper) -> None:
        super().__init__(agent, env, seed, checkpoint)
        self._stepper = stepper
        if checkpoint is not None and not stepper.restore(checkpoint.arrays("environment")):
            logger.warning("%s cannot be restored exactly, so the run continues with new episodes.", env.name)
            carry, running = agent.initial_carry(agent.num_envs), jnp.zeros_like(self.loop.running)
            self.loop = self.loop.replace(carry=jax.tree.map(jnp.copy, carry), running=running)

    def snapshot(self) -> Tree:
        return super().snapshot() | {"environment": self._stepper.snapshot()}

    def _advance(self, count: int) -> None:
        for index in range(count):
            carry, trajectory = self._collect(self.steps + index * self.agent.rollout_steps)
            loop = self.loop.replace(carry=())
            self.loop, self.monitor = _learn(self.agent, loop, carry, self.monitor, trajectory, np.int32(index))

    def _collect(self, start: int) -> tuple[Tree, Transition]:
        agent, stepper, train_state = self.agent, self._stepper, self.loop.train_state
        weights = train_state.params, train_state.state, train_state.step
        carry, ended = self.loop.carry, np.zeros(agent.num_envs, bool)
        steps: list[tuple] = []
        key = jax.random.key_data(self.loop.key)
        for t in range(agent.horizon):
            obs = stepper.obs
            action, carry, extras = _act(agent, weights, obs, carry, ended, key, np.int32(t))
            action = jax.tree.map(np.asarray, action)
            if agent.spaces.action_size and not _finite(action):  # An environment is never handed a NaN.
                self._blame(start, [*steps, (obs, action, np.zeros(len(ended)), obs, ended, ended, extras, None)])
            outcome = stepper.step(action)
            ended = outcome.terminated | outcome.truncated
            steps.append(
                (
                    obs,
                    action,
                    outcome.reward,
                    outcome.next_obs,
                    outcome.terminated,
                    outcome.truncated,
                    extras,
                    outcome.mask,
                )
            )
        return carry, _stacked(steps)

    def _blame(self, start: int, steps: list[tuple]) -> None:
        """Raises for the earliest bad number, which may have led to this bad action from an earlier rollout."""
        jax.device_get(self.monitor).check(self.steps, self.agent.rollout_steps)
        metrics = dict.fromkeys(self._empty.metrics.names, jnp.nan) | self._empty.metrics.histograms
        monitor, _ = self._empty.record(self.agent.spaces, self.loop.running, _stacked(steps), metrics, jnp.int32(0))
        monitor.check(start, self.agent.rollout_steps)


@contextlib.contextmanager
def open_runner(agent: Agent, env: Env, seed: int, checkpoint: Checkpoint | None) -> Iterator[Runner]:
    """The runner for this kind of environment, at the start or at a checkpoint."""
    if isinstance(env, CompiledEnv):
        yield Runner(agent, env, seed, checkpoint)
    else:
        assert isinstance(env, GymEnv)
        with env.open(agent.num_envs, seed) as stepper:
            yield GymRunner(agent, env, seed, checkpoint, stepper)


@functools.partial(jax.jit, static_argnums=0)
def _act(agent: Agent, weights: Tree, obs: Tree, carry: Tree, ended: Array, key: Array, t: Array) -> Tree:
    key = jax.random.fold_in(rollouts.rollout_key(jax.random.wrap_key_data(key)), t)
    params, state, step = weights
    return agent.act(params, state, step, obs, agent.reset_carry(carry, ended), key)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _learn(
    agent: Agent, loop: Loop, carry: Tree, monitor: Monitor, trajectory: Transition, index: Array
) -> tuple[Loop, Monitor]:
    loop = loop.replace(carry=agent.reset_carry(carry, trajectory.ended[-1]))
    return rollouts.learn(agent, loop, monitor, trajectory, index)


def _finite(action: Tree) -> bool:
    return bool(np.isfinite(action["continuous"] if isinstance(action, dict) else action).all())


def _stacked(steps: list[tuple]) -> Transition:
    *fields, mask = jax.tree.map(lambda *xs: np.array(xs), *steps)
    trajectory = Transition(*fields)
    return trajectory if mask is None else trajectory.with_extras(mask=mask)
