"""The one training loop. Reports, evaluations, checkpoints and signals all happen between compiled chunks."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxrl.core.errors import UsageError
from jaxrl.envs.env import Env
from jaxrl.training.devices import Devices
from jaxrl.training.evaluation import DEFAULT_CAP, warn_of_cap
from jaxrl.training.options import RunOptions, Schedule
from jaxrl.training.progress import Progress
from jaxrl.training.record import Record
from jaxrl.training.runners import Runner
from jaxrl.training.signals import HeldSignals

logger = logging.getLogger("jaxrl")

Callback = Callable[[dict[str, Any]], Any]

_CHUNK_SECONDS = 0.25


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
) -> None:
    """Advances the runner's runs to the end, to a signal, to the callback's word, or until all have failed.

    An offline run plays no episodes of its own, so its reports take the return of its evaluations.
    """
    schedule, rollouts, stop = Schedule.of(o, runner.rollout_steps), 1, False
    reported, saved_at = (time.monotonic(), runner.steps), time.monotonic()

    if runner.steps % runner.rollout_steps:
        raise UsageError(f"The run is at step {runner.steps}, which rollouts of {runner.rollout_steps} cannot reach.")
    # Where no episode ever ends, an evaluation's episodes are kept no longer than the training between two of them.
    limit = eval_env.spaces.time_limit if eval_env else None
    cap, warned = o.eval_max_steps or limit or min(max(schedule.eval_every, 1000), DEFAULT_CAP), False

    def live() -> list[tuple[int, Record]]:
        return [(run, record) for run, record in enumerate(records) if record.error is None]

    def evaluate() -> None:
        nonlocal warned
        if eval_env:
            evaluations = runner.evaluate(eval_env, o.eval_episodes, cap)
            warned = warned or any(warn_of_cap(evaluation, "eval_max_steps") for evaluation in evaluations)
            for run, record in live():
                record.evaluated(runner.steps, evaluations[run], runner.weights(run))

    progress = progress or Progress(len(records), enabled=o.progress and devices.host == 0)
    with progress.group(len(records), runner.steps, schedule.total):
        while not stop:
            taken = min(rollouts, (schedule.next_stop(runner.steps) - runner.steps) // runner.rollout_steps)
            began = time.monotonic()
            for record, error in zip(records, runner.advance(taken), strict=False):
                record.error = record.error or error
            if not live():
                return
            now, steps, returns = time.monotonic(), runner.steps, []
            rollouts = max(1, min(4 * rollouts, int(taken * _CHUNK_SECONDS / (now - began + 1e-6)), 2**20))

            if evaluated := schedule.due(steps, schedule.eval_every):
                evaluate()
            if schedule.due(steps, schedule.log_every):
                reports, rate = runner.report(), (steps - reported[1]) / max(now - reported[0], 1e-9)
                reported = now, steps
                for run, record in live():
                    reports[run].update(_unreported_score(record) if runner.offline else {})
                    record.report(steps, reports[run] | {"steps_per_second": rate})
                    returns += [reports[run]["return"]] if "return" in reports[run] else []
                    latest = {"eval_return": record.evaluations[-1]["mean_return"]} if record.evaluations else {}
                    answer = callback(record.metrics[-1] | latest) if callback else None
                    stop = answer is True or answer is np.True_  # Not the count from a write.
                    if stop:
                        logger.info("The callback stopped the run at step %s.", f"{steps:,}")
            progress.update(steps, float(np.mean(returns)) if returns else None)

            overdue = now - saved_at >= o.checkpoint_seconds
            rollouts, told, signal, save = devices.agree(rollouts, stop, signals.received or 0, overdue)
            signals.received = signals.received or signal or None
            if told and not evaluated:
                evaluate()
            stop = bool(told or signal or steps == schedule.total)
            if stop or save or schedule.due(steps, schedule.checkpoint_every):
                for run, record in live():
                    if record.is_clean(steps, runner.weights(run)[0]) and saves:
                        snapshot = runner.snapshot(run)  # On every host: gathering it takes them all.
                        if record.writer:
                            record.writer.save(steps, snapshot, {})
                        del snapshot
                saved_at = time.monotonic()


def _unreported_score(record: Record) -> dict[str, float]:
    last = record.evaluations[-1] if record.evaluations else None
    if last is None or (record.metrics and record.metrics[-1]["step"] >= last["step"]):
        return {}
    return {"return": last["mean_return"], "length": float(np.mean(last["lengths"]))}
