"""Trains one run, or resumes it."""

import contextlib
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from jaxrl.core.agent import Agent, require_room
from jaxrl.core.struct import parts
from jaxrl.core.transition import Transition
from jaxrl.datasets.data import fingerprint
from jaxrl.envs.env import Env, GymEnv
from jaxrl.envs.fidelity import require_faithful
from jaxrl.envs.make import make, make_repeating
from jaxrl.envs.teams.joint_agent import require_same_team
from jaxrl.errors import UsageError
from jaxrl.evaluation.evaluate import require_same_spaces
from jaxrl.evaluation.policy import Policy
from jaxrl.learners.hindsight import NO_JUDGE, Hindsight
from jaxrl.limits import readable_bytes
from jaxrl.runs import identity, trust
from jaxrl.runs.checkpoint import Checkpoint
from jaxrl.runs.folder import RunFolder, RunWriter, has_saved
from jaxrl.runs.gaps import warn_of_gaps
from jaxrl.runs.rebuilding import require_whole
from jaxrl.runs.record import Record, is_scored
from jaxrl.runs.resuming import as_begun, data_as_begun, env_as_begun
from jaxrl.runs.run import Run, describe, from_checkpoint, require_nothing_added
from jaxrl.runs.trackers.tracking import Track, Tracking, tracker_classes
from jaxrl.training import finetuning, freezing
from jaxrl.training.advice import advise
from jaxrl.training.data import read, require_same_steps, require_usable
from jaxrl.training.devices import DeviceChoice, Devices
from jaxrl.training.goals import require_one_task
from jaxrl.training.kin import sharing
from jaxrl.training.loop import Callback, drive
from jaxrl.training.opening import open_runner
from jaxrl.training.options import RunOptions, TrainOptions
from jaxrl.training.signals import HeldSignals
from jaxrl.training.sizes import require_few_copies, require_room_to_train

logger = logging.getLogger("jaxrl")


def train(
    agent: Agent,
    env: Any,
    *,
    steps: int,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    data: Any = None,
    init: Any = None,
    freeze: freezing.Freeze = (),
    track: Track = None,
    callback: Callback | None = None,
    eval_env: Any = None,
    devices: DeviceChoice = None,
    on_start: Callable[[], object] | None = None,
    **options: Any,
) -> Run:
    """Trains an agent until it has taken `steps` environment steps, rounded up to whole rollouts.

    On Ctrl-C, SIGTERM, SIGHUP or an exception, it first saves the last good state. In a notebook, Ctrl-C then
    returns the run.

    Args:
        agent: From a recipe in `jaxrl.agents`, or built by hand.
        env: Anything that `make` takes.
        steps: Counted over all of the agent's environments. For an offline agent, a step is an update.
        seed: The source of all the run's randomness.
        out: A folder for settings, metrics and checkpoints. The same call resumes from it, and a larger `steps`
            extends the run. Without one, nothing is written and nothing is evaluated unless `eval_every` is given.
        data: Anything that `read_data` takes. An offline agent learns from it alone, and uses `env` only to be
            evaluated. An off-policy agent starts with it in replay.
        init: A run folder, a `Run` or a dict of params to start from. Each network of the same name is loaded, and a
            run's statistics too. A resumed run must name it again, but does not read it.
        freeze: The names of networks that stay as they are. So then do the observations' statistics from `init`.
        track: "wandb", "mlflow", a subclass of `Tracker`, or a list of those, to send reports and evaluations to.
        callback: Is given each report as a dict, with the latest evaluation's mean as `eval_return` once there is
            one. The run stops if it returns True.
        eval_env: Where to evaluate during training, if not in `env`. A user's vector environment needs one.
        devices: A count, "all" or a list of devices to split environments, replay and minibatches over. The default
            is one, or after `jax.distributed.initialize`, all those of every host.
        on_start: Is called once, when the arguments and the folder have been accepted and training is about to start.
        **options: `log_every`, `eval_every`, `eval_episodes`, `eval_max_steps`, `checkpoint_every`,
            `checkpoint_seconds`, `keep`, `tensorboard`, `overlap` and `progress`, as described by `jaxrl train --help`.

    Raises:
        NonFiniteError: If an observation, reward, action, loss or gradient is NaN or infinite.

    Examples:
        >>> env = rl.make("jaxrl/CartPole-v1")
        >>> agent = rl.agents.a2c(env, hidden=(8,), normalize=False)
        >>> int(rl.train(agent, env, steps=100, out="runs/a2c", eval_every=0, progress=False).state.step)
        128
        >>> int(rl.train(agent, env, steps=256, out="runs/a2c", eval_every=0, progress=False).state.step)  # Resumes.
        256
    """
    env, o, placed = make(env), TrainOptions(**TrainOptions.checked(options), steps=steps, seed=seed), Devices(devices)
    env, given = env_as_begun(env, out), as_begun(agent, out)
    agent = sharing(given)
    require_fit(agent, env, o, placed, saved=out is not None)
    require_room_to_train(agent, env, placed.mesh.size if placed.mesh else 1)
    eval_env = _evaluation_env(agent, env, eval_env, o, out)
    data, amended = (None, False) if data is None else read(data, agent, env)
    begun = out is not None and has_saved(Path(out).expanduser())
    require_usable(data, agent, begun=begun)
    require_faithful(None if agent.offline else env, eval_env, begun=begun)
    if not begun:
        require_same_steps(data, env)
        require_one_task([agent], env, data)
    held, trackers = freezing.held(freeze, agent, init), tracker_classes(track)
    start = describe_start(data, init, freeze) if out is not None or trackers else {}
    start = data_as_begun(start, out) if amended else start

    with HeldSignals() as signals, placed.watching_hosts(), contextlib.ExitStack() as stack:
        settings = describe(agent, env, o.seed, start)
        folder, checkpoint = (None, None) if out is None else _open(out, agent, settings, o, placed, stack)
        if folder and checkpoint:
            reached = checkpoint.info["step"]
            if reached >= o.steps and (not eval_env or is_scored(folder.evaluations(), reached)):
                logger.info("The run in %s already has %s steps.", out, f"{reached:,}")
                return from_checkpoint(folder, checkpoint, given)
            logger.info("Resuming %s from step %s.", out, f"{reached:,}")
        weights = None if checkpoint else finetuning.read(init, [agent]).get(agent)
        if on_start:
            on_start()
        if size := agent.footprint().get("replay"):
            logger.info("Replay takes %s.", readable_bytes(size))
        advise([agent], o.steps)
        runner = stack.enter_context(
            open_runner(
                freezing.frozen(agent, held), env, o.seed, checkpoint, placed, data, signals, o.overlap, weights
            )
        )
        del checkpoint, data  # The checkpoint's open file would keep its disk space after it is pruned.
        path, tracked = folder.path if folder else None, trackers and placed.host == 0
        tracking = Tracking(trackers, settings, "", path, runner.steps) if tracked else None
        record = stack.enter_context(Record(folder, runner.steps, tracking))
        saves = folder is not None
        drive(runner, [record], o, eval_env=eval_env, signals=signals, devices=placed, saves=saves, callback=callback)
        if record.error:
            raise record.error
        if signals.received and folder:
            logger.warning("Stopped at step %s and saved to %s. The same call resumes.", f"{runner.steps:,}", out)
        policy, train_state = Policy(given, *runner.weights(0), action_repeat=env.given_repeat), runner.loop.train_state
        return Run(policy, runner.steps, record.metrics, record.evaluations, path, lambda: train_state)


def describe_start(data: Transition | None, init: Any, freeze: freezing.Freeze = ()) -> dict[str, str]:
    """What a folder records of them."""
    given: dict[str, tuple[Any, Callable]] = {
        "data": (data, fingerprint),
        "init": (init, finetuning.label),
        "freeze": (freezing.named(freeze) or None, ",".join),
    }
    return {name: label(x) for name, (x, label) in given.items() if x is not None}


def require_fit(agent: Agent, env: Env, o: RunOptions, devices: Devices, *, saved: bool) -> None:
    """Refuses what cannot work, before anything is written or allocated."""
    if not isinstance(agent, Agent):
        raise UsageError(f"Expected an Agent, such as rl.agents.ppo(env); got {agent!r}.")
    require_whole(agent)
    require_same_team(agent, env)
    require_same_spaces(agent, env, learning=True)
    if env.num_envs not in (None, agent.num_envs // devices.hosts) and not agent.offline:
        raise UsageError(f"{env.name} has {env.num_envs} copies, but the agent has num_envs={agent.num_envs}.")
    has_workers = isinstance(env, GymEnv) and env.workers
    if o.overlap and (not has_workers or agent.horizon > 1 or agent.offline):
        raise UsageError(
            "overlap needs a Gymnasium environment with workers, and an agent that learns after every step, such as "
            "sac or dqn. Add workers=1 to make, or leave overlap out."
        )
    for name in ("checkpoint_every", "tensorboard"):
        if getattr(o, name) and not saved:
            raise UsageError(f"{name} needs a folder to save in. Give out= as well.")
    if any(isinstance(x, Hindsight) and not x.spaces.judge for x in parts(agent.learner)):
        raise UsageError(NO_JUDGE)
    require_few_copies(agent, env)
    # Saving from several hosts gathers replay whole.
    require_room(agent, devices.mesh.size if devices.mesh and not (saved and devices.hosts > 1) else 1)
    if devices.mesh:
        with devices.active():
            jax.eval_shape(agent.update, *agent.shapes, jax.random.key(0))  # Refuses minibatches that do not divide.


def _evaluation_env(
    agent: Agent, env: Env, eval_env: Any, o: RunOptions, out: str | os.PathLike[str] | None
) -> Env | None:
    if o.eval_every == 0 or not (out is not None or o.eval_every or eval_env is not None):
        return None
    if eval_env is None and env.num_envs is not None and not agent.offline:
        if o.eval_every:
            raise UsageError(f"Evaluating in {env.name} would reset the episodes being trained on. Give eval_env=.")
        return None
    eval_env = env if eval_env is None else env_as_begun(make_repeating(eval_env, env.given_repeat), out)
    require_same_spaces(agent, eval_env)
    return eval_env


def open_writer(path: str | os.PathLike[str], agent: Agent, settings: dict[str, Any], o: RunOptions) -> RunWriter:
    """A run's folder. Of the options it records the one that changes results."""
    settings = settings | ({"overlap": True} if o.overlap else {})
    require_nothing_added(path, settings)
    with contextlib.ExitStack() as stack:
        writer = RunWriter(path, settings, keep=o.keep, tensorboard=o.tensorboard, replace_unsaved=True)
        identity.record(agent, stack.enter_context(writer).path, trained=has_saved(writer.path))
        stack.pop_all()
    trust.remember(settings)
    return writer


def _open(
    out: str | os.PathLike[str],
    agent: Agent,
    settings: dict[str, Any],
    o: RunOptions,
    devices: Devices,
    stack: contextlib.ExitStack,
) -> tuple[RunFolder, Checkpoint | None]:
    """The folder and its last checkpoint. Process 0 writes it, and any others read it."""
    if devices.host == 0:
        folder: RunFolder = stack.enter_context(open_writer(out, agent, settings, o))
    devices.agree(0)
    if devices.host:
        if not os.path.exists(os.path.expanduser(out)):
            raise UsageError(f"Host {devices.host} cannot see {out}. Every host needs the folder, on a shared disk.")
        folder = RunFolder(out)
    checkpoint = folder.latest()
    if devices.host == 0:
        warn_of_gaps(folder, checkpoint)
    mark = checkpoint.info["step"] % 2**31 if checkpoint else 0
    if devices.agree(mark, -mark) != [mark, -mark]:
        raise UsageError(f"The hosts see different checkpoints in {out}. It must be one folder on a shared disk.")
    return folder, checkpoint
