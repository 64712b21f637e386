"""The runs of a sweep: how far each has come, and what it ended with."""

import dataclasses
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jaxrl.core import TrainState
from jaxrl.errors import NonFiniteError, UsageError
from jaxrl.runs.description import Description
from jaxrl.runs.folder import RunFolder, has_saved
from jaxrl.runs.writing import ADVICE
from jaxrl.sweeps.population import Lineage
from jaxrl.training.driver import Driver, Job
from jaxrl.training.run import from_checkpoint

logger = logging.getLogger("jaxrl")


@dataclasses.dataclass(eq=False, kw_only=True)
class GridJob(Job):
    """One seed at one point of the grid.

    Attributes:
        number: Its place in the flattened scores.
        index: Its place in the scores.
        point: The factory's keywords.
        begun: Whether it had a folder before this call.
        diverged: The message of the NaN that ended it, now or in an earlier call.
    """

    number: int
    index: tuple[int, ...]
    point: dict[str, Any]
    begun: bool = False
    diverged: str | None = None


def find_progress(job: GridJob, driver: Driver) -> None:
    """Reads how far a job has come, and refuses changed settings before any run is trained."""
    job.begun = bool(job.path and job.path.exists())
    if job.begun:
        with driver.opened(job):
            assert job.folder
            job.diverged = job.folder.divergence()
            if job.diverged and job.checkpoint:
                job.run = from_checkpoint(job.folder, job.checkpoint, job.agent)
        _read_state_from_folder(job)
    elif job.path and (sibling := next(filter(has_saved, sorted(job.path.parent.glob("*"))), None)):
        then = Description.read(sibling)  # Another seed of the same point, which this call may not name.
        then.require_same(driver.describe(job).replace(seed=then.seed), sibling, ADVICE)


def conclude(job: GridJob) -> None:
    """After its training. A NaN ends that run alone, and any other error ends the sweep."""
    if job.error and not isinstance(job.error, NonFiniteError):
        raise job.error
    if job.error:
        job.diverged = str(job.error)
        logger.warning(
            "The run with %s diverged: %s", ", ".join(filter(None, [job.label, f"seed={job.seed}"])), job.error
        )
    _read_state_from_folder(job)


def require_one_length(jobs: list[GridJob], steps: int, saved: Iterable[Path]) -> None:
    """Refuses to stop some runs short of where others already are, since their scores would be set side by side.

    `saved` has the folders of all the sweep's runs. Those that no job names count with the first job's rollout.
    """
    sound = [job for job in jobs if not job.diverged]
    others = [
        dataclasses.replace(jobs[0], path=path, steps=max(RunFolder(path).saved_steps(), default=0))
        for path in {x.resolve() for x in saved} - {job.path.resolve() for job in jobs if job.path}
    ]
    ahead = max([*sound, *others], key=lambda job: job.steps - job.agent.rollout_steps, default=None)
    if ahead and any(max(job.steps, steps) <= ahead.steps - ahead.agent.rollout_steps for job in sound):
        raise UsageError(
            f"The run in {ahead.path} already has {ahead.steps:,} steps, so it cannot be compared with runs of "
            f"{steps:,}. Give steps={ahead.steps} or more, or a new folder."
        )


def align(jobs: list[GridJob], lineage: Lineage) -> None:
    """Takes the runs of a population back to one step, if a kill came while they were being saved one by one."""
    sound = [job for job in jobs if not job.diverged]
    if len({job.steps for job in sound}) > 1 or not all(job.run for job in sound):
        steps = _common_step(sound)
        for job in sound:
            job.steps, job.run = steps, None
    first = (sound or jobs)[0]
    lineage.resume(RunFolder(first.path).at(first.steps) if first.path and first.steps else None)


def _common_step(jobs: list[GridJob]) -> int:
    """The last that all have saved. It is 0 only if nothing says that they were ever all saved."""
    behind = min(jobs, key=lambda job: job.steps)
    saved = [set(RunFolder(job.path).saved_steps() if job.path and job.begun else ()) for job in jobs]
    steps = max((x for x in set.intersection(*saved) if x <= behind.steps), default=0)
    if not steps and len(set.union(*saved)) > (1 if all(job.begun for job in jobs) else 0):
        raise UsageError(
            f"The population cannot go on, since {behind.path} has no checkpoint of a step that the other runs have. "
            "Restore it from a backup, or start again in a new folder."
        )
    return steps


def _read_state_from_folder(job: GridJob) -> None:
    """Its run reads the whole state when asked, and holds no file open until then."""
    if job.run and (path := job.path):
        agent, steps = job.agent, job.run.steps

        def state() -> TrainState:
            return from_checkpoint(folder := RunFolder(path), folder.latest() or folder.at(steps), agent).state

        job.run = dataclasses.replace(job.run, _state=state)
