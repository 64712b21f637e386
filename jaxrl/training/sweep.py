"""Seeds times a grid."""

import contextlib
import dataclasses
import itertools
import logging
import math
import numbers
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.core.agent import Agent
from jaxrl.core.errors import NonFiniteError, UsageError
from jaxrl.core.keywords import count
from jaxrl.core.learner import TrainState
from jaxrl.core.transition import Transition
from jaxrl.envs.env import CompiledEnv, Env
from jaxrl.envs.make import make
from jaxrl.storage import Checkpoint
from jaxrl.storage.sweeps import SweepFolder
from jaxrl.training import inheritance
from jaxrl.training.advice import advise
from jaxrl.training.data import read, require_usable
from jaxrl.training.devices import DeviceChoice, Devices, choose
from jaxrl.training.loop import drive
from jaxrl.training.opening import open_runner
from jaxrl.training.options import RunOptions, TrainOptions
from jaxrl.training.policy import Policy
from jaxrl.training.progress import Progress
from jaxrl.training.record import Record, is_scored
from jaxrl.training.resuming import factory_as_begun
from jaxrl.training.run import Run, describe, from_checkpoint, load, require_same_start
from jaxrl.training.runners import Runner
from jaxrl.training.runs import Runs, shown
from jaxrl.training.signals import HeldSignals
from jaxrl.training.sizes import runs_that_fit
from jaxrl.training.train import describe_start, open_writer, require_fit
from jaxrl.training.wave import Family, WaveRunner

logger = logging.getLogger("jaxrl")

_BY_NAME = "To sweep over other objects, give names and look them up in the factory."
_MOST_RUNS = 100_000
_MOST_OPEN = 128
"""Each saved run of a wave holds files open, and systems commonly allow 1,024 or fewer."""


class SweepOptions(RunOptions):
    """The keywords of `sweep` that are also flags."""

    wave: int | None = count(default=None, help="Runs trained at once; by default as many as fit in memory.")


@dataclasses.dataclass
class _Member:
    index: tuple[int, ...]
    point: dict[str, Any]
    seed: int
    agent: Agent
    start: dict[str, str]
    path: Path | None = None
    steps: int = 0
    run: Run | None = None
    error: str | None = None


def sweep(
    factory: Callable[..., Agent],
    env: Any,
    *,
    steps: int,
    seeds: int | Sequence[int] = 5,
    grid: Mapping[str, Iterable[Any]] | None = None,
    out: str | os.PathLike[str] | None = None,
    data: Any = None,
    init: Any = None,
    devices: DeviceChoice = "all",
    on_start: Callable[[], object] | None = None,
    **options: Any,
) -> Runs:
    """Trains `factory(**point)` for each point of a grid and each seed, and evaluates every run at its end.

    In a compiled environment, runs that differ only in seeds and floats share one program and spread over the
    devices; other values get a program each. In a Gymnasium one, the runs take turns. A run that meets a NaN is
    reported and scores NaN, and the others go on.

    Args:
        factory: Builds an agent from one keyword per key of the grid. It may be given traced floats.
        env: Anything that `make` takes.
        steps: For each run.
        seeds: A count, for the seeds from 0 up, or the seeds themselves.
        grid: The values to try for each keyword.
        out: A folder in which each run gets an ordinary run folder. The same call resumes, and may add steps, seeds
            or values. Without one, a run's `state` keeps its params but not its optimizer or replay.
        data: As for `train`. All the runs share it.
        init: As for `train`. All the runs start from it.
        devices: A count, "all" or a list of this host's devices.
        on_start: As for `train`.
        **options: `wave`, and those of `train`.

    Examples:
        >>> env = rl.make("jaxrl/CartPole-v1")
        >>> def build(rate):
        ...     return rl.agents.a2c(env, learning_rate=rate, hidden=(8,), normalize=False)
        >>> runs = rl.sweep(build, env, steps=128, seeds=3, grid={"rate": [1e-4, 1e-3]}, devices=1, progress=False)
        >>> runs.scores.shape, runs.point((1, 0))
        ((2, 3), {'rate': 0.001})
    """
    env, o = make(env), SweepOptions(**SweepOptions.checked(options), steps=steps)
    if o.eval_every is None and out is None:
        o = dataclasses.replace(o, eval_every=0)
    if env.num_envs is not None:
        raise UsageError(f"A sweep builds its own copies of the environment. Give an id or a function for {env.name}.")
    values, seed_list, chosen = _checked_grid(grid or {}), _checked_seeds(seeds), choose(devices, jax.local_devices())
    shape = (*map(len, values.values()), len(seed_list))
    if math.prod(shape) > _MOST_RUNS:
        raise UsageError(f"This sweep has {math.prod(shape):,} runs; the most is {_MOST_RUNS:,}.")
    if isinstance(factory, Agent):
        raise UsageError("sweep takes a function that builds the agent, such as lambda: rl.agents.ppo(env).")
    factory = factory_as_begun(factory, out)
    one_device = Devices(jax.local_devices()[:1])
    members: list[_Member] = []
    for index in np.ndindex(shape[:-1]):
        point = {name: values[name][i] for name, i in zip(values, index, strict=True)}
        agent = factory(**point)
        require_fit(agent, env, o, one_device, saved=out is not None)
        if not members:
            data = None if data is None else read(data, agent)
            start = describe_start(data, init)
        require_usable(data, agent)
        members += [_Member((*index, k), point, seed, agent, start) for k, seed in enumerate(seed_list)]

    with HeldSignals() as signals, contextlib.ExitStack() as stack:
        if out is not None:
            folder = stack.enter_context(SweepFolder(out, list(values)))
            for member in members:
                member.path = folder.member({name: shown(x) for name, x in member.point.items()}, member.seed)
                _find_progress(member, env, o)
        waiting = [member for member in members if not member.error and not member.run]
        weights = inheritance.read(init, {member.agent: None for member in waiting if not member.steps})
        if on_start and waiting:
            on_start()
        if not isinstance(env, CompiledEnv) and devices != "all" and chosen != jax.local_devices()[:1]:
            logger.warning(
                "In a Gymnasium environment a sweep's runs take turns on the first device, so devices is not used. "
                "To use more, start a process for each, with its own seeds and folder."
            )
        advise({member.agent: None for member in waiting}, o.steps)
        progress = Progress(len(waiting), enabled=o.progress and one_device.host == 0)
        stack.callback(progress.close)
        for family, floats, wave, size in _waves(factory, env, values, waiting, o, chosen):
            if not signals.received:
                _train(
                    family, floats, wave, size, env, data, weights.get(wave[0].agent), o, signals, one_device, progress
                )
        if signals.received and out is not None:
            logger.warning("Stopped and saved to %s. The same call resumes.", out)

    scores = np.full(shape, np.nan)
    for member in members:
        if (run := member.run) and not member.error and run.steps >= o.steps and is_scored(run.evaluations, run.steps):
            scores[member.index] = run.evaluations[-1]["mean_return"]
    diverged = {member.index: member.error for member in members if member.error}
    return Runs(values, seed_list, scores, diverged, {member.index: member.run for member in members if member.run})


def _checked_grid(grid: Mapping[str, Iterable[Any]]) -> dict[str, list[Any]]:
    checked = {}
    for name, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise UsageError(f"grid[{name!r}] must be a list of values; got {values!r}.")
        values = [x.item() if isinstance(x, np.generic | jax.Array) else x for x in values]
        if any(isinstance(x, float) for x in values):
            values = [float(x) if type(x) is int else x for x in values]
        checked[name] = [tuple(x) if isinstance(x, list) else x for x in values]
        names = list(map(shown, checked[name]))
        if not values or len(set(names)) < len(names):
            raise UsageError(f"grid[{name!r}] needs at least one value, and no two with the same name. {_BY_NAME}")
        if any(" at 0x" in text for text in names) or not all(isinstance(x, Hashable) for x in checked[name]):
            raise UsageError(f"grid[{name!r}] needs numbers, strings, tuples or named functions. {_BY_NAME}")
    return checked


def _checked_seeds(seeds: int | Sequence[int]) -> list[int]:
    listed = range(min(int(seeds), _MOST_RUNS + 1)) if isinstance(seeds, numbers.Integral) else seeds
    checked = [TrainOptions(seed=seed).seed for seed in listed] if isinstance(listed, Iterable) else []
    if not checked or len(set(checked)) < len(checked):
        raise UsageError(f"seeds must be a count of 1 or more, or a list of distinct seeds; got {seeds!r}.")
    return checked


def _find_progress(member: _Member, env: Env, o: SweepOptions) -> None:
    """Reads how far a member has come, and refuses changed settings before any run is trained."""
    assert member.path
    if not member.path.exists():
        return
    require_same_start(member.path, member.start)
    with open_writer(member.path, member.agent, describe(member.agent, env, member.seed, member.start), o) as folder:
        member.error = folder.divergence()
        if checkpoint := folder.latest():
            member.steps = checkpoint.info["step"]
            if member.error or (member.steps >= o.steps and is_scored(folder.evaluations(), member.steps)):
                member.run = _saved(member, from_checkpoint(folder, checkpoint, member.agent))


def _waves(
    factory: Callable[..., Agent],
    env: Env,
    grid: dict[str, list[Any]],
    waiting: list[_Member],
    o: SweepOptions,
    devices: list[Any],
) -> Iterable[tuple[Family | None, list[str], list[_Member], int]]:
    """The unfinished runs, in groups that can advance together: a family, its float keys, the runs and a size."""
    if not isinstance(env, CompiledEnv):
        yield from ((None, [], [member], 1) for member in waiting)
        return
    floats = [name for name, values in grid.items() if all(isinstance(x, float) for x in values)]
    floats = [name for name in floats if waiting and _can_trace(factory, waiting[0].point, name)]
    groups: dict[tuple, list[_Member]] = {}
    for member in waiting:
        groups.setdefault(
            tuple(i for name, i in zip(grid, member.index, strict=False) if name not in floats), []
        ).append(member)
    for group in groups.values():
        most = o.wave or runs_that_fit(group[0].agent, len(group), devices)
        size = _even_share(len(group), min(most, _MOST_OPEN) if group[0].path else most)
        used = devices[: _even_share(size, len(devices))] if size < 2 * len(devices) else devices
        size = -(-size // len(used)) * len(used)
        family = Family.on(used, factory, {k: v for k, v in group[0].point.items() if k not in floats}, env)
        for _, same_step in itertools.groupby(sorted(group, key=lambda m: m.steps), key=lambda m: m.steps):
            while wave := list(itertools.islice(same_step, size)):
                yield family, floats, wave, size


def _even_share(total: int, most: int) -> int:
    """The size of the fewest, equal parts of `total` that are no larger than `most`."""
    return -(-total // -(-total // most))


def _can_trace(factory: Callable[..., Agent], point: dict[str, Any], name: str) -> bool:
    """Whether the agent can be built from a traced value, or uses this float to decide a shape or a branch."""
    try:
        jax.eval_shape(lambda value: factory(**point | {name: value}).init(jax.random.key(0)), np.float32(point[name]))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError, TypeError):
        return False
    return True


def _train(
    family: Family | None,
    floats: list[str],
    wave: list[_Member],
    size: int,
    env: Env,
    data: Transition | None,
    weights: inheritance.Weights | None,
    o: SweepOptions,
    signals: HeldSignals,
    devices: Devices,
    progress: Progress,
) -> None:
    agent = wave[0].agent
    with contextlib.ExitStack() as stack:
        writers = [
            stack.enter_context(open_writer(m.path, m.agent, describe(m.agent, env, m.seed, m.start), o))
            if m.path
            else None
            for m in wave
        ]
        checkpoints: list[Checkpoint | None] = [writer.latest() if writer else None for writer in writers]
        runner: Runner
        if family:
            values = [{name: member.point[name] for name in floats} for member in wave]
            runner = WaveRunner(family, values, [m.seed for m in wave], checkpoints, size, agent, data, weights)
        else:
            runner = stack.enter_context(
                open_runner(agent, env, wave[0].seed, checkpoints[0], devices, data, signals, o.overlap, weights)
            )
        del checkpoints
        records = [Record(writer, runner.steps) for writer in writers]
        saves = wave[0].path is not None
        drive(runner, records, o, eval_env=env, signals=signals, devices=devices, saves=saves, progress=progress)

        for index, (member, record) in enumerate(zip(wave, records, strict=True)):
            if record.error and not isinstance(record.error, NonFiniteError):
                raise record.error
            if record.error:
                member.error = str(record.error)
                settings = [f"{name}={shown(x)}" for name, x in member.point.items()] + [f"seed={member.seed}"]
                logger.warning("The run with %s diverged: %s", ", ".join(settings), member.error)
                record.finish()
            params, state, step = runner.weights(index)
            slim = TrainState(params, state, {}, step)
            policy = Policy(member.agent, params, state, step)
            run = Run(policy, runner.steps, record.metrics, record.evaluations, member.path, lambda slim=slim: slim)  # type: ignore[misc]
            member.run = _saved(member, run) if member.path else run


def _saved(member: _Member, run: Run) -> Run:
    """`run`, reading its whole state from its folder when asked, and holding no file open until then."""
    path, agent = member.path, member.agent
    return dataclasses.replace(run, _state=lambda: load(path, agent).state)  # type: ignore[arg-type]
