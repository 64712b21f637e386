"""Saves a runner's checkpoints, and keeps a backup in memory for when the live one is spoiled."""

import time
from collections.abc import Sequence

import jax
import numpy as np

from jaxrl.core import Tree
from jaxrl.limits import size_in_bytes
from jaxrl.runs.record import Record
from jaxrl.training.runners import Runner

_BACKUP_BYTES = 2**28
_BACKUP_SHARE = 0.005
"""The share of the time that copying backups may take."""


class Saving:
    """With several hosts, all must call each method together, except `fall_back`: a snapshot takes them all.

    A NaN is found only after the update that it spoiled, so runs that are small enough are also copied in memory.
    """

    def __init__(self, runner: Runner, records: Sequence[Record], *, seconds: float, enabled: bool) -> None:
        self._runner, self._seconds, self._enabled = runner, seconds, enabled
        self._runs = list(enumerate(records))
        self._saved = dict.fromkeys(range(len(records)), runner.steps)
        self._backups: dict[int, tuple[int, Tree]] = {}
        self._saved_at, self._backup_at = time.monotonic(), float("inf")

    def dry_run(self) -> None:
        """Tries what can fail at the first save."""
        if self._enabled:
            snapshot = self._runner.snapshot(0)
            size = len(self._runs) * size_in_bytes(snapshot)
            if writer := self._runs[0][1].writer:
                writer.dry_run(snapshot, size)
            self._backup_at = 0 if size <= _BACKUP_BYTES else np.inf

    def due(self) -> tuple[bool, bool]:
        """Whether it is time for a checkpoint, and for a backup."""
        now = time.monotonic()
        return now - self._saved_at >= self._seconds, now >= self._backup_at

    def save(self) -> None:
        """Saves each run that is sound and has moved on."""
        for run, record in self._sound():
            self._save(run, record)
        self._saved_at = time.monotonic()

    def back_up(self) -> None:
        """Copies each such run."""
        began = time.monotonic()
        for run, _ in self._sound():
            self._backups[run] = self._runner.steps, jax.tree.map(_copy, self._runner.snapshot(run))
        self._backup_at = began + (time.monotonic() - began) / _BACKUP_SHARE

    def retire(self) -> None:
        """Saves the last good state of each run that has failed, and then leaves that run alone."""
        for run, record in self._runs:
            if record.error and not record.spoiled:
                self._save(run, record)
            elif record.error and run in self._backups:
                self._write(run, record, *self._backups[run])
            record.note_divergence()  # At once: a resumed population would wait for a run that is not known to be out.
        self._runs = [(run, record) for run, record in self._runs if not record.error]

    def fall_back(self) -> None:
        """Saves the backups that are newer than the last checkpoints."""
        for run, record in self._runs:
            if run in self._backups:
                self._write(run, record, *self._backups[run])

    def _sound(self) -> list[tuple[int, Record]]:
        steps, weights = self._runner.steps, self._runner.weights
        moved = [(run, record) for run, record in self._runs if self._saved[run] < steps]
        return [(run, record) for run, record in moved if record.is_clean(steps, weights(run)[0])]

    def _save(self, run: int, record: Record) -> None:
        if self._enabled and self._saved[run] < self._runner.steps:
            self._write(run, record, self._runner.steps, self._runner.snapshot(run))

    def _write(self, run: int, record: Record, steps: int, snapshot: Tree) -> None:
        if steps > self._saved[run]:
            record.save(steps, snapshot)
        self._saved[run] = steps
        self._backups.pop(run, None)


def _copy(x: Tree) -> Tree:
    if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
        return jax.random.wrap_key_data(_copy(jax.random.key_data(x)), impl=jax.random.key_impl(x))
    return np.array(x)
