"""Takes runs from their arguments to their results. `train` gives it one, and `sweep` many."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jax import Array

from jaxrl.core import Agent, Params, State, TrainState, Transition
from jaxrl.datasets.data import fingerprint
from jaxrl.envs.env import Env
from jaxrl.envs.fidelity import require_faithful
from jaxrl.evaluation.policy import Policy
from jaxrl.programs.floats import retrace, with_jitted_learner
from jaxrl.recipes.lookup import is_all_ours
from jaxrl.runs.checkpoint import Checkpoint
from jaxrl.runs.description import Description
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.record import Record, is_scored
from jaxrl.runs.resuming import Stored
from jaxrl.runs.trackers.tracking import Trackers, Tracking, tracker_classes
from jaxrl.training import finetuning, freezing
from jaxrl.training.advice import advise
from jaxrl.training.checks import require_fit
from jaxrl.training.data import read, require_same_steps, require_usable
from jaxrl.training.devices import Devices
from jaxrl.training.goals import require_one_task
from jaxrl.training.loop import Callback, HostLoop
from jaxrl.training.opening import open_folder, open_runner
from jaxrl.training.options import RunOptions
from jaxrl.training.progress import Progress
from jaxrl.training.run import Run, from_checkpoint
from jaxrl.training.runners import Runner, SingleRunner
from jaxrl.training.signals import HeldSignals


@dataclasses.dataclass(eq=False)
class Job:
    """One run, and how far it has come.

    Attributes:
        label: What sets it apart in a sweep, in words.
        about: The same as values: its point of the grid, which the callback is given too.
        folder: Its folder, while that is open.
        checkpoint: What it goes on from, until a runner has read that.
        run: Its result, once it has trained or has been found finished.
        error: Why it stopped early, if it did.
    """

    agent: Agent
    seed: int
    path: Path | None = None
    label: str = ""
    about: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    steps: int = 0
    folder: RunFolder | None = None
    checkpoint: Checkpoint | None = None
    run: Run | None = None
    error: Exception | None = None


class Driver:
    """Checks the arguments that all the runs share, before anything is written. Then, in a `with` block:

    1. `opened` opens a job's folder, refuses another run's, and finds how far it has come.
    2. `begin` reads the starting weights, once every folder has been accepted.
    3. `runner` puts one job's state on the devices. A sweep may stack several in a runner of its own.
    4. `drive` runs the loop, and gives each job its `run`.
    """

    def __init__(
        self,
        agents: Sequence[Agent],
        env: Env,
        o: RunOptions,
        stored: Stored,
        *,
        saves: bool,
        eval_env: Env | None,
        devices: Devices,
        data: Any,
        init: Any,
        freeze: freezing.Freeze,
        track: Trackers,
        callback: Callback | None,
        **further: Any,
    ) -> None:
        self.env, self.o, self.devices, self.signals = env, o, devices, HeldSignals()
        self._stored, self._eval_env, self._init, self._callback = stored, eval_env, init, callback
        for agent in agents:
            # The user's code may read a variable that has changed.
            if agent.spaces.judge or agent.spaces.env or not is_all_ours(agent):
                retrace(agent)
            require_fit(agent, env, o, devices, saved=saves)
        self.data: Transition | None
        self.data, amended = (None, False) if data is None else read(data, agents[0], env)
        self._source = self.data if agents[0].offline else env
        for agent in agents:
            require_usable(self.data, with_jitted_learner(agent), begun=bool(stored.runs))
            self.frozen = freezing.held(freeze, agent, init)
        require_faithful(None if agents[0].offline else env, eval_env, begun=bool(stored.runs))
        if not stored.runs:
            require_same_steps(self.data, env)
            require_one_task(agents, env, self.data)
        self._trackers = tracker_classes(track)
        self._further: dict[str, Any] = further | {"freeze": ",".join(freezing.named(freeze)) or None}
        if self.data is not None and (saves or self._trackers):
            self._further["data"] = stored.data_as_begun(fingerprint(self.data), amended=amended)
        if init is not None and (saves or self._trackers):
            self._further |= _describe_init(init, stored)
        self.weights: dict[Agent, finetuning.InitialWeights] = {}
        self._descriptions: dict[Agent, Description] = {}

    def __enter__(self) -> "Driver":
        self._stack = contextlib.ExitStack()
        self._stack.enter_context(self.signals)
        self._stack.enter_context(self.devices.watching_hosts())
        return self

    def __exit__(self, *error: Any) -> bool | None:
        return self._stack.__exit__(*error)

    def describe(self, job: Job) -> Description:
        if job.agent not in self._descriptions:
            self._descriptions[job.agent] = Description.of(job.agent, self.env, overlap=self.o.overlap, **self._further)
        return self._descriptions[job.agent].replace(seed=job.seed)

    @contextlib.contextmanager
    def opened(self, job: Job, step: int | None = None) -> Iterator[Job]:
        """The job at its last checkpoint, or at that of a `step`. Step 0 starts it afresh."""
        if job.path is None:
            yield job
            return
        with open_folder(job.path, self.describe(job), self.o, self.devices, step) as opened:
            job.folder, job.checkpoint = opened
            del opened  # It would keep the checkpoint's file open.
            job.steps = job.checkpoint.info["step"] if job.checkpoint else 0
            is_over = job.steps >= self.o.steps and (
                not self._eval_env or is_scored(job.folder.evaluations(), job.steps)
            )
            if job.checkpoint and is_over:
                job.run = from_checkpoint(job.folder, job.checkpoint, job.agent)
                job.run = dataclasses.replace(job.run, _source=self._source)
            try:
                yield job
            finally:
                job.folder = job.checkpoint = None

    def begin(self, jobs: Sequence[Job], on_start: Callable[[], object] | None) -> None:
        """For all the jobs that are still to train."""
        fresh = list({job.agent: None for job in jobs if not job.steps})
        for agent in fresh if self._stored.runs else ():
            require_usable(self.data, with_jitted_learner(agent))
        self.weights = finetuning.read(self._init, fresh)
        if fresh and self._stored.runs and "init_checksum" in self._further:
            self._stored.require_init(self._further["init_checksum"], finetuning.label(self._init))
        if on_start and jobs:
            on_start()
        advise({job.agent: None for job in jobs}, self.o.steps)

    def runner(self, job: Job) -> contextlib.AbstractContextManager[SingleRunner]:
        """For a job that trains alone."""
        agent, weights = with_jitted_learner(freezing.frozen(job.agent, self.frozen)), self.weights.get(job.agent)
        rest = self.devices, self.data, self.signals, self.o.overlap, weights
        return open_runner(agent, self.env, job.seed, job.checkpoint, *rest)

    def drive(
        self,
        jobs: Sequence[Job],
        runner: Runner,
        progress: Progress,
        wrap: Callable[[Any, Sequence[Record]], Any] | None = None,
    ) -> bool:
        """Returns whether the callback asked to stop. `wrap` may put the runner in another, such as a population."""
        with contextlib.ExitStack() as stack:
            records = [stack.enter_context(self._record(job, runner.steps)) for job in jobs]
            stopped = HostLoop(
                wrap(runner, records) if wrap else runner,
                records,
                self.o,
                eval_env=self._eval_env,
                devices=self.devices,
                signals=self.signals,
                progress=progress,
                callback=self._callback,
                saves=jobs[0].path is not None,
            ).run()
        for index, (job, record) in enumerate(zip(jobs, records, strict=True)):
            policy = Policy(job.agent, *(weights := runner.weights(index)), action_repeat=self.env.given_repeat)
            path, state = job.folder.path if job.folder else None, functools.partial(_without_slots, *weights)
            job.run = Run(policy, runner.steps, record.metrics, record.evaluations, path, state, self._source)
            job.steps, job.error = runner.steps, record.error
        return stopped

    def _record(self, job: Job, steps: int) -> Record:
        job.checkpoint = None  # Its open file would keep its disk space after it is pruned.
        tracked, path = self._trackers and self.devices.host == 0, job.folder.path if job.folder else None
        tracking = Tracking(self._trackers, self.describe(job), job.label, path, steps) if tracked else None
        return Record(job.folder, steps, tracking, job.about)


def _without_slots(params: Params, state: State, step: Array) -> TrainState:
    return TrainState(params, state, {}, step)


def _describe_init(init: Any, stored: Stored) -> dict[str, str | None]:
    """A folder may train on or go, so the runs that have started from it keep the checksum that it had then."""
    if not isinstance(init, str | os.PathLike):
        return {"init": finetuning.label(init)}
    then = stored.runs[0].further if stored.runs else {"init_checksum": finetuning.label(init)}
    is_same = isinstance(path := then.get("init"), str) and os.path.realpath(path) == os.path.realpath(init)
    checksum = then.get("init_checksum")
    return {"init": path if is_same else os.path.normpath(init)} | ({"init_checksum": checksum} if checksum else {})
