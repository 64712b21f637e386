"""The folder that holds one run: its settings, logs and checkpoints. See `docs/reference.md`."""

import contextlib
import errno
import importlib.util
import logging
import os
import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import filelock
import jax
import numpy as np

import jaxrl.files as files
from jaxrl.core import Tree
from jaxrl.errors import UsageError, missing_extra, warn_once
from jaxrl.limits import readable_bytes
from jaxrl.runs import checkpoint, links, logs, manifest, upgrade
from jaxrl.runs.checkpoint import Checkpoint, DamagedCheckpoint
from jaxrl.runs.trackers.events import TensorBoard
from jaxrl.runs.trackers.tracker import Guarded

METRICS, EVALUATIONS, DIVERGED = "metrics.jsonl", "evaluations.jsonl", "diverged.txt"
EVALUATION = "evaluation/"
_LOCK = ".jaxrl.lock"

logger = logging.getLogger("jaxrl")


class RunFolder:
    """Reads a run, finished or still training. It takes no lock and changes nothing.

    Attributes:
        path: The folder.
        settings: What the run was started with.
        recipe: The `name` and `call` of the user's recipe that made it, if one did.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._manifest = recorded = manifest.read(self.path)
        self.settings: dict[str, Any] = recorded["settings"]
        self.recipe = manifest.recipe(recorded)
        self._checkpoints, self._best = self.path / "checkpoints", self.path / "best.safetensors"
        self._metrics, self._evaluations = self.path / METRICS, self.path / EVALUATIONS

    def latest(self) -> Checkpoint | None:
        """The newest intact checkpoint, or None if the run has saved none yet."""
        paths = self._newest_first()
        for path in paths:
            try:
                return self._opened(path)
            except DamagedCheckpoint as error:
                logger.warning("%s Skipping it.", error)
            except UsageError:
                if os.path.lexists(path):
                    raise
                return self.latest()  # The trainer pruned it, so there is a newer one.
        if paths:
            raise DamagedCheckpoint(
                f"Every checkpoint in {self._checkpoints} is damaged: {', '.join(path.name for path in paths)}. "
                "Restore one from a backup, or start again in a new folder."
            )
        return None

    def saved_steps(self) -> dict[int, Path]:
        """The file of each step that has a checkpoint, damaged or not, newest first."""
        names = (re.fullmatch(r"step-(\d+)\.safetensors", path.name) for path in self._checkpoints.glob("step-*"))
        return dict(sorted(((int(name[1]), self._checkpoints / name[0]) for name in names if name), reverse=True))

    def at(self, step: int) -> Checkpoint:
        """The checkpoint of one step."""
        return self._opened(self._checkpoint_path(step))

    def best(self) -> Checkpoint:
        """The checkpoint that scored best in the evaluations during training."""
        if not self._best.exists():
            raise UsageError(
                f"The run in {self.path} has no {self._best.name}, which an evaluation during training saves. "
                "Use the last checkpoint instead."
            )
        return self._opened(self._best)

    def metrics(self) -> list[logs.Row]:
        """The logged metrics, oldest first. Each row has a `step`."""
        return list(logs.read(self._metrics))

    def evaluations(self) -> list[logs.Row]:
        """The logged evaluations, oldest first. Each row has a `step`."""
        return list(logs.read(self._evaluations))

    def divergence(self) -> str | None:
        """The error with which the run last stopped, if that was a NaN."""
        return (self.path / DIVERGED).read_text("utf-8").strip() if (self.path / DIVERGED).exists() else None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r})"

    def _opened(self, path: Path) -> Checkpoint:
        return upgrade.checkpoint(Checkpoint(path), self._manifest)

    def _checkpoint_path(self, step: int) -> Path:
        return self._checkpoints / f"step-{int(step):012d}.safetensors"

    def _newest_first(self) -> list[Path]:
        return list(self.saved_steps().values())


class RunWriter(RunFolder):
    """Starts a run in a new or empty folder, or reopens one. Use it in a `with` block.

    It holds the folder's lock until it is closed or the process ends. A folder that it refuses is left as it was.

    Args:
        path: The folder.
        settings: JSON values, nested freely.
        keep: How many of the newest checkpoints stay.
        tensorboard: Whether to write TensorBoard events. By default it does if the extra is installed.
        require_same: Raises unless the run that the folder has saved may go on. One that has saved nothing is replaced.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        settings: dict[str, Any],
        *,
        keep: int = 3,
        tensorboard: bool | None = None,
        require_same: Callable[[], object] = lambda: None,
    ) -> None:
        if not isinstance(keep, int) or keep < 1:
            raise UsageError(f"keep is the number of checkpoints to keep, 1 or more; got {keep!r}.")
        self._tensorboard = tensorboard is not False and importlib.util.find_spec("tensorboardX") is not None
        if tensorboard and not self._tensorboard:
            raise missing_extra("Writing TensorBoard events", "tensorboard")
        self._keep = keep
        self._events: Guarded | None = None
        self._purge_step: int | None = None
        self._verified: dict[Path, tuple[int, int]] = {}

        # Absolute, so that an environment that changes the working directory does not move the run.
        folder, fresh = Path(path).expanduser().absolute(), manifest.new(settings)
        _saved_run(folder, require_same)  # Before the lock, whose file would be a change to the folder.
        self._lock, self._open = locked(folder), True
        try:
            recorded = _saved_run(folder, require_same)  # Again: another process may have come and gone.
            if recorded is None:
                is_same = (folder / manifest.NAME).exists() and manifest.read(folder)["settings"] == fresh["settings"]
                manifest.write(folder, fresh)
                if not is_same:
                    (folder / DIVERGED).unlink(missing_ok=True)  # That of a run which this one replaces.
            super().__init__(folder)
            # A saved run's manifest changes only with its next save, so that a resume that fails changes nothing.
            self.settings, self._unwritten = fresh["settings"], recorded and recorded | {"settings": fresh["settings"]}
            self._recover()
        except BaseException:
            self.close()
            raise

    def rewind(self, step: int) -> None:
        """Forgets what was logged or saved after `step`, which a resumed run is about to do again."""
        self._check_open()
        for later, path in self.saved_steps().items():
            if later > step and self._intact(path):
                path.unlink()
        for path in (self._metrics, self._evaluations):
            logs.rewind(path, step)
        (self.path / DIVERGED).unlink(missing_ok=True)
        self._events, self._purge_step = None, int(step) + 1

    def log(self, step: int, metrics: Mapping[str, Any]) -> None:
        """Adds a row of metrics. Shapes `()`, `[B]` and `[B, 1]` are stored as their mean, others as a histogram."""
        self._log(self._metrics, step, {name: logs.summary(value) for name, value in metrics.items()}, "")

    def log_evaluation(self, step: int, row: Mapping[str, Any]) -> None:
        """Adds an evaluation. Arrays are stored whole, as lists."""
        self._log(self._evaluations, step, row, EVALUATION)

    def save(self, step: int, tree: Tree, info: dict[str, Any]) -> None:
        """Adds a checkpoint, whose info gains `step`, and once it is on disk removes all but the last `keep`."""
        self._check_open()
        path = self._checkpoint_path(step)
        self._checkpoints.mkdir(exist_ok=True)
        if path.exists() and not self._intact(path):
            _set_aside(path)
        self._save(path, step, tree, info)
        self._verified[path] = _signature(path)
        self._prune(path)

    def dry_run(self, tree: Tree, size: int) -> None:
        """Raises what saving trees like this one would, `size` bytes in all, and leaves nothing behind."""
        if size > (free := shutil.disk_usage(self.path).free):
            raise UsageError(
                f"A checkpoint takes {readable_bytes(size)}, and the disk of {self.path} has {readable_bytes(free)} "
                "free. Make room, give another folder, or lower capacity."
            )
        trial = self.path / files.PARTIAL.replace("*", "trial")
        empty = jax.tree.map(lambda x: np.empty(0, x.dtype) if isinstance(x.dtype, np.dtype) else x, tree)
        checkpoint.save(trial, empty, {})
        trial.unlink()

    def save_best(self, step: int, tree: Tree, info: dict[str, Any]) -> None:
        """Replaces the best checkpoint. Its info gains `step`."""
        self._check_open()
        self._save(self._best, step, tree, info)

    def mark_diverged(self, reason: str) -> None:
        """Notes that the run met a NaN, so that statistics count it as failed. `rewind` removes the note."""
        with files.replacing(self.path / DIVERGED) as file:
            file.write(f"{reason}\n".encode())

    def close(self) -> None:
        """Releases the folder. Everything logged has already been written, and reading still works."""
        self._lock.release()
        self._open = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if not self._open:
            raise UsageError(f"This writer of {self.path} is closed. Open a new RunWriter.")

    def _recover(self) -> None:
        for folder in (self.path, self._checkpoints):
            for partial in folder.glob(files.PARTIAL):
                partial.unlink()
        for path in (self._metrics, self._evaluations):
            logs.drop_torn_line(path)

    def _log(self, path: Path, step: int, values: Mapping[str, Any], tag_prefix: str) -> None:
        self._check_open()
        row = logs.strict_row(step, values)
        logs.append(path, row)
        if self._tensorboard:
            if self._events is None:
                purge_step = row["step"] if self._purge_step is None else self._purge_step
                self._events = Guarded(TensorBoard(folder=self.path / "tensorboard", step=purge_step))
            self._events.log(row, tag_prefix)

    def _save(self, path: Path, step: int, tree: Tree, info: dict[str, Any]) -> None:
        if self._unwritten:
            manifest.write(self.path, self._unwritten)
            self._unwritten = None
        # Logs go first: a resumed run drops rows past its checkpoint, but cannot bring back rows before it.
        for log in (self._metrics, self._evaluations, *self.path.glob("tensorboard/events.*")):
            files.sync(log)
        files.sync_folder(self.path)
        checkpoint.save(path, tree, info | {"step": int(step)})

    def _prune(self, saved: Path) -> None:
        kept = 1
        for path in self._newest_first():
            if path == saved:
                continue
            with contextlib.suppress(PermissionError):  # On Windows a reader holds it. The next save tries again.
                if not self._intact(path):
                    _set_aside(path)
                elif kept < self._keep:
                    kept += 1
                else:
                    path.unlink()
                    del self._verified[path]

    def _intact(self, path: Path) -> bool:
        """Reads a file only if this writer has not written or verified it as it now is."""
        if self._verified.get(path) != _signature(path):
            try:
                Checkpoint(path).close()
            except DamagedCheckpoint:
                return False
            self._verified[path] = _signature(path)
        return True


def _saved_run(folder: Path, require_same: Callable[[], object]) -> dict[str, Any] | None:
    """The manifest of the run to resume, None if the folder is free, or an error if it is neither."""
    advice = "Give a new or empty folder, or that of the run to resume."
    if not folder.exists():
        return None
    if not folder.is_dir():
        raise UsageError(f"{folder} is a file. {advice}")
    names = sorted(path.name for path in folder.iterdir() if not is_ours_before(manifest.NAME, path))
    if not names:
        return None
    if manifest.NAME not in names:
        raise UsageError(f"{folder} holds something other than a run, such as {names[0]!r}, and no run.json. {advice}")
    recorded = manifest.read(folder)
    if not has_saved(folder):
        return None
    require_same()
    return recorded


def has_saved(folder: Path) -> bool:
    """Whether the folder holds a run that has saved a checkpoint or a best policy, damaged or not."""
    saved = (folder / "best.safetensors").exists() or any(folder.glob("checkpoints/step-*"))
    return saved and (folder / manifest.NAME).is_file()


def is_ours_before(name: str, path: Path) -> bool:
    """Whether a kill could have left `path` in a new folder, before its manifest `name` was in place."""
    return path.name == _LOCK or path.match(files.PARTIAL.replace("*", f"{name}.*"))


def locked(folder: Path) -> filelock.BaseFileLock:
    """Creates the folder and takes its lock, or refuses if another writer has it."""
    links.require_contained(folder)
    lock = filelock.FileLock(folder / _LOCK, thread_local=False, fallback_to_soft=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise UsageError(f"Another run is writing to {folder}. Wait for it, stop it, or give a new folder.") from None
    except (NotADirectoryError, FileExistsError, PermissionError) as error:
        raise UsageError(f"Cannot write a run to {folder}: {error.strerror}. Give another folder.") from error
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        warn_once("The run's file system has no locks. Take care that no second process writes to the same folder.")
    return lock


def _set_aside(path: Path) -> None:
    target = path.rename(files.name_for_damaged(path))
    logger.warning("The checkpoint %s is damaged. It is kept as %s.", path, target.name)


def _signature(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
