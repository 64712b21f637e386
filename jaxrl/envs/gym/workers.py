"""Hosts shares of `EnvList` in subprocesses.

A worker is a new interpreter, not a fork (which hangs once JAX has threads) and not a `multiprocessing` child
(which runs the user's script again). Pickles travel only between a process and the workers that it started.
"""

import contextlib
import dataclasses
import itertools
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import numpy as np

from jaxrl.envs.gym.copies import EnvList
from jaxrl.envs.gym.handlers import Handlers
from jaxrl.envs.ids import load
from jaxrl.errors import UsageError

GRACE = 2.0
"""The seconds that a worker has to close its environments."""

_MAIN = "import sys; sys.path[:] = sys.argv[2:]; from jaxrl.envs.gym.workers import serve; serve(int(sys.argv[1]))"


class WorkerError(RuntimeError):
    """An environment raised an exception in a worker, whose traceback is in the message, or the worker died."""


class _Worker(NamedTuple):
    process: subprocess.Popen
    pipe: Connection
    rows: slice


class WorkerPool:
    """The methods of `EnvList`, each run by all workers at once. Any failure stops them all."""

    def __init__(
        self, build: Callable[[], gymnasium.Env], layout: Any, n: int, signals: Sequence[str], workers: int
    ) -> None:
        packed_build, specs, count = pack(build), _registered_specs(), min(workers, n)
        self._workers: list[_Worker] = []
        self._stop = weakref.finalize(self, _stop, self._workers)
        for index in range(count):
            self._workers.append(_launch(slice(index * n // count, (index + 1) * n // count)))
        self._sent = False
        self._post(lambda rows: (specs, packed_build, layout, rows.stop - rows.start, signals))
        self._replies()

    def start(self, *arrays: np.ndarray) -> tuple[Any, ...]:
        return self._call("start", arrays)

    def send(self, *arrays: np.ndarray) -> None:
        """Begins a step, whose result the next `step` returns."""
        self._post(lambda rows: ("step", [x[rows] for x in arrays]))

    def step(self, *arrays: np.ndarray) -> tuple[Any, ...]:
        return self._call("step", arrays)

    def replay(self, *arrays: Any) -> tuple[Any, ...]:
        return self._call("replay", arrays)

    def infos(self, *arrays: np.ndarray) -> tuple[Any, ...]:
        return self._call("infos", arrays)

    def kill(self) -> None:
        """Ends the workers at once, and with them another thread's wait for their replies."""
        for worker in self._workers:
            worker.process.kill()

    def close(self) -> None:
        """Stops the workers, and raises what an environment's `close` did. One that hangs or dies is let go."""
        if not self._stop.alive:
            return
        begun, self._sent, deadline = self._sent, False, time.monotonic() + GRACE
        try:
            self._post(lambda rows: ("close", []))
            if begun:  # The replies to a step that was sent come first, and are dropped.
                _arriving(self._workers, deadline)
            replies = _arriving(self._workers, deadline)
        finally:
            self._stop()
        for index, reply in replies.items():
            _unpacked(index, *reply)

    def _call(self, method: str, arrays: tuple[Any, ...]) -> tuple[Any, ...]:
        self._post(lambda rows: (method, [x[rows] for x in arrays]))
        return tuple(map(_joined, zip(*self._replies(), strict=True)))

    def _post(self, request: Callable[[slice], Any]) -> None:
        if not self._sent:
            self._sent = True
            for worker in self._workers:
                with contextlib.suppress(OSError):  # Receiving reports a dead worker.
                    worker.pipe.send(request(worker.rows))

    def _replies(self) -> list[Any]:
        if not self._stop.alive:
            raise WorkerError("The workers have stopped. Open the environment again.")
        self._sent = False
        try:
            return _gather(self._workers)
        except BaseException:
            self._stop()
            raise


def _joined(shares: tuple[Any, ...]) -> Any:
    return list(itertools.chain(*shares)) if isinstance(shares[0], list) else np.concatenate(shares)


def pack(build: Callable[[], gymnasium.Env]) -> bytes:
    """`build` as bytes that a worker can load, with the code of whatever `__main__` defines."""
    try:
        return cloudpickle.dumps(build)
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(
            f"The environment cannot be sent to a worker: {error}. "
            "Create that object inside the function that builds the environment, or use workers=0."
        ) from error


def _registered_specs() -> list[bytes]:
    """The ids that the user has registered here, which a function may ask a worker's `gymnasium.make` for."""
    specs = []
    for spec in gymnasium.registry.values():
        entry: Any = spec.entry_point
        if not (entry if isinstance(entry, str) else getattr(entry, "__module__", "")).startswith("gymnasium."):
            with contextlib.suppress(Exception):  # An id that cannot travel matters only if it is asked for.
                if isinstance(entry, str) and entry.startswith("__main__:"):
                    spec = dataclasses.replace(spec, entry_point=load(entry))
                specs.append(cloudpickle.dumps(spec))
    return specs


def _launch(rows: slice) -> _Worker:
    ours, theirs = multiprocessing.Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-u", "-c", _MAIN, str(theirs.fileno()), *map(str, sys.path)],
            stdin=subprocess.PIPE,
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # Ctrl-C is for the parent, which still needs its workers to save a checkpoint.
            env={**os.environ, "JAX_PLATFORMS": "cpu"},  # An environment that uses JAX must not claim the accelerator.
        )
    return _Worker(process, ours, rows)


def _gather(workers: list[_Worker]) -> list[Any]:
    """Every worker's reply. They are read as they arrive, so that a slow worker does not hide a failed one."""
    replies: dict[int, Any] = {}
    while waiting := {index: worker for index, worker in enumerate(workers) if index not in replies}:
        ready = multiprocessing.connection.wait([worker.pipe for worker in waiting.values()], timeout=1)
        for index, worker in waiting.items():
            # A dead worker's pipe stays open while a process that it forked lives.
            if worker.pipe in ready or (not ready and worker.process.poll() is not None):
                replies[index] = _receive(index, worker)
    return [replies[index] for index in range(len(workers))]


def _arriving(workers: list[_Worker], deadline: float) -> dict[int, Any]:
    """The next reply of each worker that gives one in time."""
    replies = {}
    for index, worker in enumerate(workers):
        with contextlib.suppress(EOFError, OSError):
            if worker.pipe.poll(max(deadline - time.monotonic(), 0)):
                replies[index] = worker.pipe.recv()
    return replies


def _receive(index: int, worker: _Worker) -> Any:
    reply: Any
    try:
        status, reply = worker.pipe.recv() if worker.process.poll() is None or worker.pipe.poll() else ("dead", None)
    except (EOFError, OSError):
        status, reply = "dead", None
    if status == "dead":
        _stop([worker])
        raise WorkerError(f"Environment worker {index} died with exit code {worker.process.returncode}.")
    return _unpacked(index, status, reply)


def _unpacked(index: int, status: str, reply: Any) -> Any:
    if status == "usage":
        raise UsageError(reply)
    if status == "error":
        text, packed = reply
        raise _as_raised(f"Environment worker {index} raised an exception.\n\n{text}", packed)
    return reply


def _as_raised(message: str, packed: bytes) -> WorkerError:
    """A `WorkerError` that is also of the class of the worker's exception, with its attributes, if those travel."""
    try:
        raised = pickle.loads(packed)
        kind: Any = type(type(raised).__name__, (type(raised), WorkerError), {"__str__": lambda _: message})
        error = kind(*raised.__reduce__()[1])
    except Exception:
        return WorkerError(message)
    vars(error).update(vars(raised))
    return error


def _packed(error: Exception) -> bytes:
    try:
        return cloudpickle.dumps(error)
    except Exception:  # It holds something like a lock or a socket.
        return b""


def _stop(workers: list[_Worker]) -> None:
    for process, pipe, _ in workers:
        pipe.close()
        if process.stdin:
            process.stdin.close()
    deadline = time.monotonic() + GRACE
    for process, _, _ in workers:
        try:
            process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def serve(descriptor: int) -> None:
    """A worker's whole life: it answers requests until the parent closes the pipe."""
    Handlers((signal.SIGINT, signal.SIGTERM), lambda *_: None)  # A simulator's own subprocess would inherit SIG_IGN.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    os.set_inheritable(descriptor, False)
    pipe, copies = Connection(descriptor), None
    reply: tuple[str, Any]
    with contextlib.suppress(EOFError, OSError):
        while True:
            request = pipe.recv()
            try:
                if copies is None:
                    copies, reply = _host(*request), ("ok", None)
                else:
                    reply = "ok", getattr(copies, request[0])(*request[1])
            except UsageError as error:
                reply = "usage", str(error)
            except Exception as error:
                reply = "error", (traceback.format_exc().rstrip(), _packed(error))
            pipe.send(reply)
    if copies is not None:
        copies.close()


def _host(specs: list[bytes], packed_build: bytes, layout: Any, n: int, signals: Sequence[str]) -> EnvList:
    build = pickle.loads(packed_build)
    for packed in specs:
        with contextlib.suppress(Exception):
            spec = pickle.loads(packed)
            gymnasium.registry.setdefault(spec.id, spec)
    return EnvList(build, layout, n, signals)


def _exit_with_parent() -> None:
    """Ends a worker that is stuck in an environment. Its stdin closes when the parent dies, however that happens."""
    os.read(0, 1)
    time.sleep(GRACE)
    os._exit(1)
