"""Opens a run's folder, and the runner that suits its agent, its environment and its devices."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax

from jaxrl.core import Agent, Transition
from jaxrl.envs.env import CompiledEnv, Env, GymEnv
from jaxrl.envs.gym.hosted import can_call_back
from jaxrl.envs.gym.trial import run_trial
from jaxrl.envs.teams.joint_agent import joined
from jaxrl.errors import UsageError
from jaxrl.runs.checkpoint import Checkpoint
from jaxrl.runs.description import Description
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.gaps import warn_of_gaps
from jaxrl.runs.writing import open_writer
from jaxrl.training.devices import Devices
from jaxrl.training.finetuning import InitialWeights
from jaxrl.training.gym_runners import CallbackRunner, PythonRunner
from jaxrl.training.options import RunOptions
from jaxrl.training.runners import OfflineRunner, SingleRunner


@contextlib.contextmanager
def open_folder(
    path: Path, description: Description, o: RunOptions, devices: Devices, step: int | None
) -> Iterator[tuple[RunFolder, Checkpoint | None]]:
    """The folder, and its last checkpoint or that of a `step`. Process 0 writes it, and any others read it."""
    with contextlib.ExitStack() as stack:
        if devices.host == 0:
            folder: RunFolder = stack.enter_context(open_writer(path, description, o.keep, o.tensorboard))
        devices.max_over_hosts(0)
        if devices.host:
            if not path.expanduser().exists():
                raise UsageError(
                    f"Host {devices.host} cannot see {path}. Every host needs the folder, on a shared disk."
                )
            folder = RunFolder(path)
        opened = [folder.latest() if step is None else folder.at(step) if step else None]
        if devices.host == 0 and step is None:
            warn_of_gaps(folder, opened[0])
        mark = opened[0].info["step"] % 2**31 if opened[0] else 0
        if devices.max_over_hosts(mark, -mark) != [mark, -mark]:
            raise UsageError(f"The hosts see different checkpoints in {path}. It must be one folder on a shared disk.")
        yield folder, opened.pop()  # Nothing here keeps its file open.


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
    weights: InitialWeights | None = None,
) -> Iterator[SingleRunner]:
    """The runner for this kind of agent and environment, at the start or at a checkpoint."""
    agent, env = joined(agent, env)
    arguments = agent, env, seed, checkpoint, devices, data, halt, weights
    with contextlib.ExitStack() as stack:
        if agent.offline:
            runner: Any = OfflineRunner(*arguments)
            runner.attach(data)
        elif isinstance(env, CompiledEnv):
            runner = SingleRunner(*arguments)
        else:
            assert isinstance(env, GymEnv)
            if devices.hosts > 1 and agent.num_envs % (count := jax.device_count()):
                raise UsageError(f"Each host steps its share, so num_envs must be a multiple of {count} devices.")
            calls_back = run_trial(env).any_thread and can_call_back() and devices.mesh is None
            stepper = stack.enter_context(env.open(agent.num_envs // devices.hosts, seed + (devices.host << 32)))
            runner = (CallbackRunner if calls_back else PythonRunner)(*arguments)
            runner.attach(stepper, checkpoint, overlap=overlap)
        del arguments, checkpoint, data  # The runner has what it needs of them.
        runner.prepare()
        yield runner
