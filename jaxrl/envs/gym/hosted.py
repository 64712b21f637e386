"""Steps Gymnasium environments from inside a compiled program on a CPU, by calling back to the host.

No exception may cross back into the program, which would lose its state. When the guard refuses a step, the host
answers "halted", and the program ends without learning from the unfinished rollout.
"""

import ctypes
import dataclasses
import functools
import itertools
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental.buffer_callback import buffer_callback

from jaxrl.core import Spaces, Transition, Tree
from jaxrl.cpu import platform
from jaxrl.envs.env import GymEnv
from jaxrl.envs.gym.guarded import GuardedStepper, is_valid
from jaxrl.envs.gym.handlers import StepAbandoned
from jaxrl.envs.gym.packing import Packing
from jaxrl.envs.gym.workers import WorkerError
from jaxrl.errors import NonFiniteError, UsageError

_HOSTS: weakref.WeakValueDictionary[int, "Host"] = weakref.WeakValueDictionary()
_NUMBERS = itertools.count()
_THREAD = threading.local()
_PATIENCE_SECONDS = 1.0
_NOT_OF_THREADS = UsageError, NonFiniteError, WorkerError


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Copies:
    """What one call of a program knows of the environments.

    Attributes:
        obs: The observations to act on.
        host: The number of the `Host` that serves them, so that one program serves any run.
        steps: How many steps the call has taken.
        halted: Whether a step was refused. So are all that follow, and their results mean nothing.
    """

    obs: Tree
    host: Any
    steps: Any
    halted: Any


class Reply(NamedTuple):
    """What the program is told of a step."""

    obs: Tree
    next_obs: Tree
    reward: Any
    terminated: Any
    truncated: Any
    real: Any
    halted: Any
    signals: dict[str, Any]


def can_call_back() -> bool:
    """Whether programs can step environments here. Without `jit` there are no programs."""
    return platform.on_cpu() and not jax.config.jax_disable_jit  # type: ignore[attr-defined]


class Host:
    """Answers a program's calls with the steps of a guard."""

    def __init__(self, guard: GuardedStepper, spaces: Spaces) -> None:
        self.guard, self._number, packing = guard, next(_NUMBERS), _packing(spaces, guard.n)
        self._words = np.zeros(packing.shape.shape, np.uint32)
        self._reply: Reply = packing.views(self._words)
        self._stepping: int | None = None
        _HOSTS[self._number] = self

    @property
    def copies(self) -> Copies:
        """What a call of the program starts from."""
        return Copies(self.guard.obs, np.int32(self._number), np.int32(0), np.False_)

    def run(self, program: Callable[..., Tree], *arguments: Tree) -> Tree:
        """Calls a compiled program in the background, since only a main thread that is free can handle signals."""
        running: Future[Tree] = Future()
        wide = jax.enable_x64(jax.dtypes.canonicalize_dtype(float) == np.float64)  # It is a setting of this thread.

        def call() -> None:
            try:
                with wide:
                    running.set_result(jax.block_until_ready(program(*arguments)))
            except BaseException as error:
                running.set_exception(error)

        threading.Thread(target=call, daemon=True).start()
        try:
            wait([running])
        except BaseException as error:  # A signal's. If a step goes on hanging, the program is given up.
            self.guard.error = error
            self.guard.stepper.abort()
            if not wait([running], _PATIENCE_SECONDS).done:
                self._interrupt()
            if not wait([running], _PATIENCE_SECONDS).done:
                raise StepAbandoned from error
        if isinstance(raised := self.guard.error, Exception) and not isinstance(raised, _NOT_OF_THREADS):
            raised.add_note("If the environment works only on the thread that built it, give make same_thread=True.")
        return running.result()

    def step(self, action: Tree, valid: bool) -> np.ndarray:
        """The packed reply, which the next overwrites."""
        self._stepping = threading.get_ident()
        outcome = self.guard.step(action, valid)
        self._stepping = None
        obs, next_obs, reward, terminated, truncated, real, halted, signals = self._reply
        if outcome is None:
            halted[...] = True
            return self._words
        if type(obs) is np.ndarray:
            obs[...], next_obs[...] = self.guard.stepper.obs, outcome.next_obs
        else:
            _write((obs, next_obs), (self.guard.stepper.obs, outcome.next_obs))
        _, reward[...], terminated[...], truncated[...], mask, given = outcome
        if mask is not None:
            real[...] = mask
        if given:
            _write(signals, given)
        return self._words

    def send(self, action: Tree, valid: bool) -> bool:
        """Lets workers begin a step. It never halts the program."""
        self.guard.send(action, valid)
        return False

    def _interrupt(self) -> None:
        """Raises `KeyboardInterrupt` in a step that is under way, as soon as that runs any Python."""
        if thread := self._stepping:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(KeyboardInterrupt))


def draw(env: GymEnv, key: Array, horizon: int, n: int) -> tuple[Array, None]:
    """For each step of a rollout, a key to act with. The environments have their own randomness."""
    return jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(horizon, dtype=jnp.int32)), None


def step(env: GymEnv, copies: Copies, action: Tree, drawn: None = None) -> tuple[Copies, Transition]:
    """One step of each copy. Where an episode ends, a new one starts."""
    stepped, reply = advance(env.spaces, copies, action)
    reward, signals = jax.tree.map(lambda x: x.astype(float), (reply.reward, reply.signals))
    transition = Transition(copies.obs, action, reward, reply.next_obs, reply.terminated, reply.truncated, signals)
    return stepped, transition.with_extras(mask=reply.real) if env.masks_steps else transition


def advance(spaces: Spaces, copies: Copies, action: Tree) -> tuple[Copies, Reply]:
    """The same, with the host's own reply."""
    packing = _packing(spaces, len(jax.tree.leaves(action)[0]))
    reply = packing.unpack(_call(Host.step, packing.shape, copies, action))
    return Copies(reply.obs, copies.host, copies.steps + ~reply.halted[0], reply.halted[0]), reply


def send(copies: Copies, action: Tree) -> Copies:
    """Lets workers begin the next step. Whatever reads the result's `halted` waits until they have."""
    never = _call(Host.send, jax.ShapeDtypeStruct((), bool), copies, action)
    return dataclasses.replace(copies, halted=copies.halted | never)


def _call(method: Callable[..., Any], shape: jax.ShapeDtypeStruct, copies: Copies, action: Tree) -> Array:
    """`buffer_callback` hands over the program's own memory, and takes a tenth of the time of `io_callback`."""
    header = jnp.stack([copies.host, is_valid(action, jnp)])
    return buffer_callback(_callback(method), shape, has_side_effect=True)(header, action)


@functools.cache  # Two traces are the same only if their callbacks are.
def _callback(method: Callable[..., Any]) -> Callable[..., None]:
    def callback(context: Any, out: Any, header: Any, action: Any) -> None:
        if not _THREAD.__dict__:
            _keep_thread_state()
        # `np.asarray` would try other protocols first.
        number, valid = header.__array__().tolist()
        action = {name: x.__array__() for name, x in action.items()} if type(action) is dict else action.__array__()
        out.__array__()[...] = method(_HOSTS[number], action, valid)

    return callback


def _keep_thread_state() -> None:
    """Python builds a state for one of XLA's threads each time it calls back, and maps a new stack for its frames.

    A claim on the state that is never released makes it last as long as the thread.
    """
    ctypes.pythonapi.PyGILState_Ensure()
    _THREAD.kept = True


@functools.lru_cache(maxsize=64)
def _packing(spaces: Spaces, n: int) -> Packing:
    obs = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((n, *leaf.shape), leaf.dtype), spaces.obs)
    number, flag = jax.ShapeDtypeStruct((n,), np.float32), jax.ShapeDtypeStruct((n,), bool)
    return Packing(Reply(obs, obs, number, flag, flag, flag, flag, dict.fromkeys(spaces.signals, number)))


def _write(views: Tree, values: Tree) -> None:
    if isinstance(views, np.ndarray):
        views[...] = values
    else:
        for key in views if isinstance(views, dict) else range(len(views)):
            _write(views[key], values[key])
