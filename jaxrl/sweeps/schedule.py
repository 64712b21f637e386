"""The runs of a sweep: how far each has come, which can advance together, and the training of such a wave."""

import contextlib
import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxrl.core.agent import Agent
from jaxrl.core.learner import TrainState
from jaxrl.core.transition import Transition
from jaxrl.envs.env import CompiledEnv, Env
from jaxrl.errors import NonFiniteError, UsageError
from jaxrl.evaluation.policy import Policy
from jaxrl.runs.folder import RunFolder, RunWriter
from jaxrl.runs.gaps import warn_of_gaps
from jaxrl.runs.record import Record, is_scored
from jaxrl.runs.run import Run, describe, from_checkpoint
from jaxrl.runs.trackers.tracker import Tracker
from jaxrl.runs.trackers.tracking import Tracking
from jaxrl.sweeps.grids import MOST_OPEN, can_trace
from jaxrl.sweeps.population import Lineage, Population
from jaxrl.sweeps.results import shown
from jaxrl.sweeps.stack import Family, WaveRunner
from jaxrl.training import finetuning
from jaxrl.training.devices import Devices
from jaxrl.training.freezing import frozen
from jaxrl.training.loop import Callback, drive
from jaxrl.training.opening import open_runner
from jaxrl.training.options import SweepOptions
from jaxrl.training.progress import Progress
from jaxrl.training.signals import HeldSignals
from jaxrl.training.sizes import runs_that_fit
from jaxrl.training.train import open_writer

logger = logging.getLogger("jaxrl")


@dataclasses.dataclass
class Member:
    """One run. `number` is its place in the flattened scores."""

    number: int
    index: tuple[int, ...]
    point: dict[str, Any]
    seed: int
    agent: Agent
    start: dict[str, str]
    path: Path | None = None
    begun: bool = False
    steps: int = 0
    run: Run | None = None
    error: str | None = None


class Wave(NamedTuple):
    """Runs that advance together, in a program for `size` runs. In a Gymnasium environment there is no family."""

    family: Family | None
    floats: list[str]
    members: list[Member]
    size: int


class Shared(NamedTuple):
    """What all the waves of a sweep are given."""

    env: Env
    data: Transition | None
    weights: Mapping[Agent, finetuning.Weights]
    held: tuple[str, ...]
    trackers: list[type[Tracker]]
    callback: Callback | None
    lineage: Lineage | None
    o: SweepOptions
    signals: HeldSignals
    devices: Devices
    progress: Progress


def find_progress(member: Member, env: Env, o: SweepOptions) -> None:
    """Reads how far a member has come, and refuses changed settings before any run is trained."""
    assert member.path
    if not member.path.exists():
        return
    member.begun = True
    with open_writer(member.path, member.agent, describe(member.agent, env, member.seed, member.start), o) as folder:
        member.error, checkpoint = folder.divergence(), folder.latest()
        warn_of_gaps(folder, checkpoint)
        if checkpoint:
            member.steps = checkpoint.info["step"]
            if member.error or (member.steps >= o.steps and is_scored(folder.evaluations(), member.steps)):
                member.run = _saved(member, from_checkpoint(folder, checkpoint, member.agent))


def require_one_length(members: list[Member], steps: int) -> None:
    """Refuses to stop some runs short of where others already are, since their scores would be set side by side."""
    sound = [member for member in members if not member.error]
    ahead = max(sound, key=lambda member: member.steps - member.agent.rollout_steps, default=None)
    if ahead and any(max(member.steps, steps) <= ahead.steps - ahead.agent.rollout_steps for member in sound):
        raise UsageError(
            f"The run in {ahead.path} already has {ahead.steps:,} steps, so it cannot be compared with runs of "
            f"{steps:,}. Give steps={ahead.steps} or more, or a new folder."
        )


def align(members: list[Member], lineage: Lineage) -> None:
    """Takes the runs of a population back to one step, if a kill came while they were being saved one by one."""
    sound = [member for member in members if not member.error]
    if len({member.steps for member in sound}) > 1 or not all(member.run for member in sound):
        steps = _common_step(sound)
        for member in sound:
            member.steps, member.run = steps, None
    first = (sound or members)[0]
    lineage.resume(RunFolder(first.path).at(first.steps) if first.path and first.steps else None)


def _common_step(members: list[Member]) -> int:
    """The last that all have saved. It is 0 only if nothing says that they were ever all saved."""
    behind = min(members, key=lambda member: member.steps)
    saved = [set(RunFolder(member.path).saved_steps() if member.path and member.begun else ()) for member in members]
    steps = max((x for x in set.intersection(*saved) if x <= behind.steps), default=0)
    if not steps and len(set.union(*saved)) > (1 if all(member.begun for member in members) else 0):
        raise UsageError(
            f"The population cannot go on, since {behind.path} has no checkpoint of a step that the other runs have. "
            "Restore it from a backup, or start again in a new folder."
        )
    return steps


def waves(
    factory: Callable[..., Agent],
    env: Env,
    grid: dict[str, list[Any]],
    waiting: list[Member],
    o: SweepOptions,
    devices: list[Any],
) -> Iterable[Wave]:
    """The unfinished runs, in groups that can advance together."""
    is_eager = jax.config.jax_disable_jit and not o.evolve  # type: ignore[attr-defined]
    if is_eager or not isinstance(env, CompiledEnv):
        # Those that have begun come last, so that one whose environment always raises cannot hold up the rest.
        yield from (Wave(None, [], [member], 1) for member in sorted(waiting, key=lambda member: member.begun))
        return
    floats = [name for name, values in grid.items() if all(isinstance(x, float) for x in values)]
    floats = [name for name in floats if waiting and can_trace(factory, waiting[0].point, name)]
    groups: dict[tuple, list[Member]] = {}
    for member in waiting:
        groups.setdefault(
            tuple(i for name, i in zip(grid, member.index, strict=False) if name not in floats), []
        ).append(member)
    for group in groups.values():
        most = len(group) if o.evolve else o.wave or runs_that_fit(group[0].agent, env, len(group), devices)
        size = _even_share(len(group), min(most, MOST_OPEN) if group[0].path else most)
        used = devices[: _even_share(size, len(devices))] if size < 2 * len(devices) else devices
        size = -(-size // len(used)) * len(used)
        family = Family.on(used, factory, {k: v for k, v in group[0].point.items() if k not in floats}, env)
        for _, same_step in itertools.groupby(sorted(group, key=lambda m: m.steps), key=lambda m: m.steps):
            while wave := list(itertools.islice(same_step, size)):
                yield Wave(family, floats, wave, size)


def _even_share(total: int, most: int) -> int:
    """The size of the fewest, equal parts of `total` that are no larger than `most`."""
    return -(-total // -(-total // most))


def train_wave(wave: Wave, shared: Shared) -> bool:
    """Gives each member its `run`. Returns whether the callback asked to stop."""
    members, o = wave.members, shared.o
    with contextlib.ExitStack() as stack:
        settings = [describe(m.agent, shared.env, m.seed, m.start) for m in members]
        writers = [
            stack.enter_context(open_writer(m.path, m.agent, own, o)) if m.path else None
            for m, own in zip(members, settings, strict=True)
        ]
        runner, records = _open_runner(wave, writers, shared, stack), []
        for member, own, writer in zip(members, settings, writers, strict=True):
            tracked = shared.trackers and shared.devices.host == 0
            tracking = Tracking(shared.trackers, own, _label(member), member.path, runner.steps) if tracked else None
            about = {"point": member.point, "seed": member.seed}
            records.append(stack.enter_context(Record(writer, runner.steps, tracking, about)))
        if shared.lineage:
            runner = Population(runner, [member.number for member in members], records, shared.lineage)
        stopped = drive(
            runner,
            records,
            o,
            eval_env=shared.env,
            signals=shared.signals,
            devices=shared.devices,
            saves=bool(members[0].path),
            callback=shared.callback,
            progress=shared.progress,
        )
        for index, (member, record) in enumerate(zip(members, records, strict=True)):
            _conclude(member, record, runner.steps, runner.weights(index), shared.env)
    return stopped


def _open_runner(wave: Wave, writers: list[RunWriter | None], shared: Shared, stack: contextlib.ExitStack) -> Any:
    first, data = wave.members[0], shared.data
    checkpoints = [writer.at(first.steps) if writer and first.steps else None for writer in writers]
    agent, weights = first.agent, shared.weights.get(first.agent)
    if wave.family:
        values = [{name: member.point[name] for name in wave.floats} for member in wave.members]
        family, seeds = dataclasses.replace(wave.family, held=shared.held), [member.seed for member in wave.members]
        return WaveRunner(family, values, seeds, checkpoints, wave.size, agent, data, weights)
    rest = shared.devices, data, shared.signals, shared.o.overlap, weights
    return stack.enter_context(open_runner(frozen(agent, shared.held), shared.env, first.seed, checkpoints[0], *rest))


def _conclude(member: Member, record: Record, steps: int, weights: tuple, env: Env) -> None:
    if record.error and not isinstance(record.error, NonFiniteError):
        raise record.error
    if record.error:
        member.error = str(record.error)
        settings = ", ".join(filter(None, [_label(member), f"seed={member.seed}"]))
        logger.warning("The run with %s diverged: %s", settings, member.error)
    params, state, step = weights
    slim, policy = (
        TrainState(params, state, {}, step),
        Policy(member.agent, params, state, step, action_repeat=env.given_repeat),
    )
    run = Run(policy, steps, record.metrics, record.evaluations, member.path, lambda: slim)
    member.run = _saved(member, run) if member.path else run


def _label(member: Member) -> str:
    return ", ".join(f"{name}={shown(x)}" for name, x in member.point.items())


def _saved(member: Member, run: Run) -> Run:
    """`run`, reading its whole state from its folder when asked, and holding no file open until then."""
    path, agent = member.path, member.agent

    def state() -> TrainState:
        assert path
        return from_checkpoint(folder := RunFolder(path), folder.latest() or folder.at(run.steps), agent).state

    return dataclasses.replace(run, _state=state)
