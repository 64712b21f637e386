"""Picks the runner for an agent, an environment and a set of devices."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax

from jaxrl.core.agent import Agent
from jaxrl.core.transition import Transition
from jaxrl.envs.env import CompiledEnv, Env, GymEnv
from jaxrl.envs.gym.hosted import can_call_back
from jaxrl.envs.gym.trial import verdict
from jaxrl.envs.teams.joint_agent import joined
from jaxrl.errors import UsageError
from jaxrl.runs.checkpoint import Checkpoint
from jaxrl.training.devices import Devices
from jaxrl.training.finetuning import Weights
from jaxrl.training.gym_runners import CallbackRunner, PythonRunner
from jaxrl.training.runners import CompiledRunner, OfflineRunner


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
    weights: Weights | None = None,
) -> Iterator[CompiledRunner]:
    """The runner for this kind of agent and environment, at the start or at a checkpoint."""
    agent, env = joined(agent, env)
    if agent.offline:
        assert data is not None
        offline = OfflineRunner(agent, env, seed, checkpoint, devices, data, halt, weights)
        offline.attach(data)
        yield offline
        return
    if isinstance(env, CompiledEnv):
        yield CompiledRunner(agent, env, seed, checkpoint, devices, data, halt, weights)
        return
    assert isinstance(env, GymEnv)
    if devices.hosts > 1 and agent.num_envs % jax.device_count():
        raise UsageError(f"Each host steps its share, so num_envs must be a multiple of {jax.device_count()} devices.")
    calls_back = verdict(env).any_thread and can_call_back() and devices.mesh is None
    with env.open(agent.num_envs // devices.hosts, seed + (devices.host << 32)) as stepper:
        runner = (CallbackRunner if calls_back else PythonRunner)(
            agent, env, seed, checkpoint, devices, data, halt, weights
        )
        runner.attach(stepper, checkpoint, overlap=overlap)
        yield runner
