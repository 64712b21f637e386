"""The host's end of a program that steps Gymnasium environments: it answers the program's calls.

No exception may cross back into the program, which would lose its state. The link keeps the exception and answers
"halted" from then on, and the program ends without learning from the unfinished rollout.

Environments are stepped on the thread that runs the link, since OpenGL, SQLite and their like work on no other. XLA
calls back on that thread until it first shares some work among its own. If a call arrives on one of those, the link
halts, and from then on runs the program in the background and has each call relayed, for about 0.1 ms a step.
"""

import functools
import itertools
import queue
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.core import platform
from jaxrl.core.errors import NonFiniteError
from jaxrl.core.spaces import Spaces
from jaxrl.core.types import Tree
from jaxrl.envs.env import Outcome, Stepper
from jaxrl.envs.packing import Packing

STEP, SEND, BAD_ACTION, HALTED = 0, 1, 2, 4
"""A call's kind is one of the first two, plus any of the others."""

_LINKS: weakref.WeakValueDictionary[int, "Link"] = weakref.WeakValueDictionary()
_NUMBERS = itertools.count()
_SENT = np.zeros((1, 1), np.uint32)


class Reply(NamedTuple):
    """What the program is told of a step."""

    obs: Tree
    next_obs: Tree
    reward: Any
    terminated: Any
    truncated: Any
    real: Any
    halted: Any


@functools.lru_cache(maxsize=64)
def reply_packing(spaces: Spaces, n: int) -> Packing:
    """How the reply for `n` environments is laid out."""
    obs = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((n, *leaf.shape), leaf.dtype), spaces.obs)
    return Packing(Reply(obs, obs, jax.ShapeDtypeStruct((n,), np.float32), *[jax.ShapeDtypeStruct((n,), bool)] * 4))


def answer(header: Any, action: Tree) -> np.ndarray:
    """The callback. The result is valid until the next call."""
    number, kind, steps = np.asarray(header).tolist()
    return _LINKS[number].answer(kind, steps, action)


class Link:
    """Serves a stepper to programs.

    Args:
        stepper: This host's environments.
        spaces: Theirs.
        n: How many environments the program has, over all hosts.
        horizon: The steps of a rollout. The stepper is marked between rollouts.
        rows: Which of the `n` are this host's.
        start: The environment steps of the run so far, for messages.
        on_step: Is given each outcome.
        halt: Is asked before each step whether to refuse it.
        relay: Whether to relay from the start, as several devices need.

    Attributes:
        number: What a program calls it.
        obs: The observations after the last whole rollout.
        error: What a step raised.
        relays: Whether calls are relayed.
    """

    def __init__(
        self,
        stepper: Stepper,
        spaces: Spaces,
        n: int,
        *,
        horizon: int = 1,
        rows: slice = slice(None),
        start: int = 0,
        on_step: Callable[[Outcome], None],
        halt: Callable[[], Any],
        relay: bool = False,
    ) -> None:
        self.number, self.obs = np.int32(next(_NUMBERS)), stepper.obs
        self.relays = relay or stepper.remote or not platform.on_cpu()
        self.error: BaseException | None = None
        self._stepper, self._n, self._horizon, self._rows, self._steps = stepper, n, horizon, rows, start
        self._on_step, self._halt, self._thread = on_step, halt, threading.get_ident()
        packing = reply_packing(spaces, n)
        self._words, self._halted = np.zeros((2, *packing.shape.shape), np.uint32)
        packing.views(self._halted[rows]).halted[:] = True
        self._reply = packing.views(self._words[rows])
        self._strayed = False
        # The replies of an unfinished rollout, for a program that was halted and asks again.
        self._given: list[np.ndarray] = []
        self._requests: queue.SimpleQueue[tuple | None] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[np.ndarray] = queue.SimpleQueue()
        stepper.mark()
        _LINKS[int(self.number)] = self

    @property
    def stopped(self) -> bool:
        """Whether another call of the program would be refused."""
        return self.error is not None or bool(self._halt())

    def run(self, program: Callable[..., Tree], *arguments: Tree) -> Tree:
        """Calls a compiled program to its end. If it was halted and the link has not stopped, call it again."""
        if not self.relays:
            result = jax.block_until_ready(program(*jax.block_until_ready(arguments)))
            self.relays, self._strayed = self._strayed, False
            return result
        with ThreadPoolExecutor(1, "jaxrl") as background:
            running = background.submit(lambda: jax.block_until_ready(program(*arguments)))
            running.add_done_callback(lambda _: self._requests.put(None))
            try:
                while request := self._requests.get():
                    self._answers.put(self._serve(*request))
            except BaseException as error:  # A signal's, between two steps.
                self.error = error
                self._answers.put(self._halted)
                self._stepper.close()  # Ends the wait for a worker that hangs.
        return running.result()

    def answer(self, kind: int, steps: int, action: Tree) -> np.ndarray:
        """Handles a call on whichever thread it arrives."""
        if self.error is None and not self._strayed:
            if threading.get_ident() == self._thread or self._stepper.remote:
                return self._serve(kind, steps, action)
            if self.relays:
                self._requests.put((kind, steps, action))
                reply = self._answers.get()
                return _SENT if kind & SEND else reply
            self._strayed = True
        return _SENT if kind & SEND else self._halted

    def _serve(self, kind: int, steps: int, action: Tree) -> np.ndarray:
        try:
            if kind == STEP:
                return self._halted if self._halt() else self._step(steps % self._horizon, action)
            if kind == SEND:
                self._stepper.send(self._own(action))
            elif kind == STEP + BAD_ACTION:
                raise self._blame(action)
        except BaseException as error:
            self.error = self.error or error
        return _SENT if kind & SEND else self._halted

    def _step(self, t: int, action: Tree) -> np.ndarray:
        if t < len(self._given):
            return self._given[t]
        stepper, reply = self._stepper, self._reply
        outcome = stepper.step(self._own(action))
        _write(reply.obs, stepper.obs)
        _write(reply.next_obs, outcome.next_obs)
        reply.reward[:], reply.terminated[:], reply.truncated[:] = outcome[1:4]
        if outcome.mask is not None:
            reply.real[:] = outcome.mask
        self._on_step(outcome)
        self._steps += self._n
        if t + 1 == self._horizon:
            self.obs = stepper.obs
            self._given.clear()
            stepper.mark()
        elif not self.relays:
            self._given.append(self._words.copy())
        return self._words

    def _own(self, action: Tree) -> Tree:
        """This host's rows. They lie in the program's memory, so they are valid only during the call."""
        if isinstance(action, dict):
            return {name: np.asarray(x)[self._rows] for name, x in action.items()}
        return np.asarray(action)[self._rows]

    def _blame(self, action: Tree) -> NonFiniteError:
        """The error for a bad action, or for the bad observation that caused it."""
        first = self._steps + (self._rows.start or 0) + 1
        if (bad := _non_finite_rows(self._stepper.obs)).any():
            row = int(bad.argmax())
            followed = _non_finite_rows(self._reply.next_obs)[row]
            return NonFiniteError(f"the {'next ' * int(followed)}observation", first + row - self._n * int(followed))
        return NonFiniteError("the action", first + int(_non_finite_rows(self._own(action)).argmax()))


def _write(views: Tree, values: Tree) -> None:
    if isinstance(views, np.ndarray):
        views[...] = values
    else:
        for key in views if isinstance(views, dict) else range(len(views)):
            _write(views[key], values[key])


def _non_finite_rows(tree: Tree) -> np.ndarray:
    return np.any([~np.isfinite(x).reshape(len(x), -1).all(1) for x in jax.tree.leaves(tree)], 0)
