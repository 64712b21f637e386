"""Drives the compiled loop. Reports, evaluations, checkpoints and signals all happen between compiled chunks."""

import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxrl.envs.env import Env
from jaxrl.errors import NonFiniteError, UsageError
from jaxrl.runs.record import Record
from jaxrl.training.advice import review
from jaxrl.training.devices import Devices, HostLostError
from jaxrl.training.goals import require_same_task
from jaxrl.training.options import RunOptions, Schedule
from jaxrl.training.progress import Progress
from jaxrl.training.runners import Runner
from jaxrl.training.saving import Saving
from jaxrl.training.scoring import Scoring
from jaxrl.training.signals import HeldSignals

logger = logging.getLogger("jaxrl")

Callback = Callable[[dict[str, Any]], Any]


def drive(
    runner: Runner,
    records: Sequence[Record],
    o: RunOptions,
    *,
    eval_env: Env | None,
    signals: HeldSignals,
    devices: Devices,
    saves: bool,
    callback: Callback | None = None,
    progress: Progress | None = None,
) -> bool:
    """Advances the runner's runs to the end, to a signal, to the callback's word, or until all have failed.

    Whatever is raised on the way, the last good state is saved first. An offline run plays no episodes of its own, so
    its reports take the return of its evaluations. Returns whether the callback asked to stop.
    """
    schedule = Schedule.of(o, runner.rollout_steps)
    if runner.steps % runner.rollout_steps:
        raise UsageError(f"The run is at step {runner.steps}, which rollouts of {runner.rollout_steps} cannot reach.")
    scoring = Scoring(runner, records, eval_env, o, schedule.eval_every)
    saving = Saving(runner, records, seconds=o.checkpoint_seconds, enabled=saves)
    progress = progress or Progress(len(records), enabled=o.progress and devices.host == 0)
    rollouts, reported, stopped = 1, (time.monotonic(), runner.steps), 0

    def report(runs: list[int]) -> bool:
        """Returns whether the callback asks to stop."""
        nonlocal reported
        now, steps, reports = time.monotonic(), runner.steps, runner.report()
        rate, reported = (steps - reported[1]) / max(now - reported[0], 1e-9), (now, steps)
        for run in runs:
            score = _unreported_score(records[run]) if runner.offline else {}
            records[run].report(steps, reports[run] | score | {"steps_per_second": rate})
            review(reports[run], progress.said)
            require_same_task(reports[run])
        returns = [records[run].metrics[-1]["return"] for run in runs if "return" in records[run].metrics[-1]]
        progress.update(steps, float(np.mean(returns)) if returns else None)
        return callback is not None and True in [_asks_to_stop(callback, records[run]) for run in runs]

    def advance() -> bool:
        """Runs a chunk and whatever is then due. Returns whether the callback asks to stop."""
        nonlocal rollouts
        began, start = time.monotonic(), runner.steps
        taken = min(rollouts, (schedule.next_stop(start) - start) // runner.rollout_steps)
        try:
            for record, fault in zip(records, runner.advance(taken), strict=False):
                record.spoil(fault)
        except NonFiniteError as error:  # An action that was held back, so nothing has been learned from it.
            if records[0].is_clean(runner.steps, runner.weights(0)[0]):
                records[0].error = error
        fitting = int(taken * runner.chunk_seconds / (time.monotonic() - began + 1e-6))
        rollouts = max(1, min(4 * rollouts, fitting, 2**20))
        sound, told = [run for run, record in enumerate(records) if not record.error], False
        if sound and runner.steps > start:
            try:
                if schedule.due(runner.steps, schedule.eval_every):
                    scoring.evaluate()
            finally:
                if schedule.due(runner.steps, schedule.log_every):
                    told = report(sound)
                else:
                    progress.update(runner.steps, None)
        if told:
            scoring.evaluate()
        return told

    def turn() -> bool:
        """Advances and saves, in step with any other hosts. Returns whether to go on."""
        nonlocal rollouts, stopped
        told, failure = False, None
        try:
            told = advance()
        except BaseException as error:
            if devices.is_lost(error) or not runner.intact:
                raise
            failure = error
        first = records[0]  # With several hosts it is the only one.
        news = failure is not None, first.error is not None, first.spoiled, *saving.due()
        rollouts, stopped, signal, *agreed = devices.agree(rollouts, told, signals.received or 0, *news)
        failed, diverged, first.spoiled, save, spare = map(bool, agreed)
        signals.received = signals.received or signal or None
        if diverged and not first.error:
            first.error = NonFiniteError("another host's share of the run", runner.steps)
        stop = stopped or signal or failed or runner.steps == schedule.total or all(x.error for x in records)
        try:
            if stop or save or schedule.due(runner.steps, schedule.checkpoint_every):
                saving.save()
            elif spare:
                saving.spare()
            saving.retire()
        except OSError as error:
            raise error from failure or error.__cause__
        if failed:
            raise failure or HostLostError("Another host failed, and the run was saved. That host's error says why.")
        return not stop

    saving.rehearse()
    scoring.rehearse()
    if runner.steps and (runner.steps >= schedule.total or schedule.due(runner.steps, schedule.eval_every)):
        scoring.evaluate()  # If the run stopped before it could.
        saving.retire()
    with progress.group(len(records), runner.steps, schedule.total):
        try:
            while runner.steps < schedule.total and not all(x.error for x in records) and turn():
                pass
        except BaseException:
            with contextlib.suppress(OSError):  # The first error says more.
                saving.fall_back()
            raise
    return bool(stopped)


def _asks_to_stop(callback: Callback, record: Record) -> bool:
    latest = {"eval_return": record.evaluations[-1]["mean_return"]} if record.evaluations else {}
    answer = callback(record.metrics[-1] | latest | record.about)
    if stop := answer is True or answer is np.True_:  # Not the count from a write.
        logger.info("The callback stopped the run at step %s.", f"{record.metrics[-1]['step']:,}")
    return stop


def _unreported_score(record: Record) -> dict[str, float]:
    last = record.evaluations[-1] if record.evaluations else None
    if last is None or (record.metrics and record.metrics[-1]["step"] >= last["step"]):
        return {}
    return {"return": last["mean_return"], "length": float(np.mean(last["lengths"]))}
