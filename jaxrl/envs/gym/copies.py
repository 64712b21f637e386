"""Steps a list of Gymnasium environments with little overhead. Workers import this, so it needs no JAX."""

import contextlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from jaxrl.envs.info import finite_numbers
from jaxrl.envs.nests import leaves_like, named_leaves, nest_of, rebuild
from jaxrl.envs.signals import read_signals
from jaxrl.errors import UsageError

Seeding = int | dict[str, Any] | None
"""What an episode began from: its seed, the state of the environment's generator before its reset, or neither."""


_NUMPY = np.ndarray, np.generic
_LIVE: weakref.WeakValueDictionary[int, "EnvList"] = weakref.WeakValueDictionary()
"""The owner of each environment in use, so that an evaluation cannot be handed one that is training."""


class Restart(NamedTuple):
    """The numbers in the last `info` of the episode that ended, and the seeding of the one that follows."""

    info: dict[str, float]
    seeding: Seeding


class EnvList:
    """`n` environments from one function, in their own units.

    Every argument and every result of a method is an array or a list in the order of the environments, so that
    workers can split and join them. Observations and actions come last, as the leaves of their nests.

    Args:
        build: Makes one environment.
        layout: An observation whose leaves give the shapes and dtypes to collect observations in.
        n: How many to make.
        signals: The names of those to read from each step's `info`.
    """

    def __init__(self, build: Callable[[], gymnasium.Env], layout: Any, n: int, signals: Sequence[str]) -> None:
        self._signals = signals
        self._envs: list[gymnasium.Env] = []
        self._unwrapped: list[gymnasium.Env] = []
        try:
            for _ in range(n):
                if id((env := build()).unwrapped) in _LIVE:
                    raise UsageError("The function given to make must build a new environment each time it is called.")
                _LIVE[id(env.unwrapped)] = self
                self._unwrapped.append(env.unwrapped)  # Keeps its id taken, even if a wrapper replaces it.
                self._envs.append(env)
        except BaseException:
            self.close()
            raise
        self._infos: list[Any] = [None] * n
        self._layout, self._leaves = layout, named_leaves(layout, "obs")
        self._shape = layout.shape if isinstance(layout, np.ndarray) else ...
        self._bytes = self._leaves[0][1].dtype == np.uint8
        self._plain_shape = ... if self._bytes else self._shape
        self._batch = [np.zeros((n, *leaf.shape), leaf.dtype) for _, leaf in self._leaves]
        self._slots = [(i, env, self._batch[0][i, ...]) for i, env in enumerate(self._envs)]
        self._nowhere = np.zeros(n, bool)
        self._nowhere.flags.writeable = False
        is_flat = isinstance(layout, dict) and all(isinstance(x, np.ndarray) for x in layout.values())
        self._entries = (
            [(key, layout[key].shape, layout[key].dtype == np.uint8) for key in sorted(layout)] if is_flat else []
        )
        self._action_nest = nest_of(self._envs[0].action_space)
        self._action_spaces = [space for _, space in named_leaves(self._action_nest, "action")]
        self._takes_rows = isinstance(self._action_nest, gymnasium.spaces.Box) and bool(self._action_nest.shape)
        self._stepped = False

    def start(self, seeds: np.ndarray) -> tuple[np.ndarray, ...]:
        """Seeds and resets every environment. Returns `obs`."""
        for i, seed in enumerate(seeds.tolist()):
            self._write(i, self._reset_from(i, seed))
        return self._written()

    def send(self, *action: np.ndarray) -> None:
        """Does nothing. In a `WorkerPool`, it begins the step."""

    def step(self, *action: np.ndarray) -> tuple[Any, ...]:
        """Returns `reward, terminated, truncated, signals, restarts, *next_obs, *obs`. `obs` follows any reset."""
        rewards, signals, endings, rows = [], [], [], action[0] if self._takes_rows else self._rows(action)
        infos, array, shape, names = self._infos, np.ndarray, self._plain_shape, self._signals
        for i, env, row in self._slots:
            obs, reward, terminated, truncated, infos[i] = env.step(rows[i])
            if type(obs) is array and obs.shape == shape:  # At once, because the environment may use its buffer again.
                row[...] = obs
            else:
                self._write(i, obs)
            rewards.append(reward if isinstance(reward, float) else as_number(reward))
            if names:
                signals.append(read_signals(infos[i], names))
            if terminated or truncated:
                endings.append((i, bool(terminated), bool(truncated), finite_numbers(infos[i])))
        if not self._stepped:
            self._stepped = True
            for env in self._envs:
                _skip_checks(env)
        terminations = truncations = self._nowhere
        next_obs = current = self._written()
        restarts = []
        if endings:
            terminations, truncations = terminations.copy(), truncations.copy()
            for i, terminated, truncated, info in endings:
                terminations[i], truncations[i] = terminated, truncated
                generator = self._envs[i].unwrapped.np_random
                seeding: Any = generator.bit_generator.state if isinstance(generator, np.random.Generator) else None
                restarts.append(Restart(info, seeding))
                self._write(i, self._envs[i].reset()[0])
            current = self._written()
        return np.array(rewards, np.float32), terminations, truncations, signals, restarts, *next_obs, *current

    def infos(self, wanted: np.ndarray) -> tuple[list[dict[str, float]]]:
        """The numbers in the latest `info` of each environment that is flagged."""
        return ([finite_numbers(self._infos[i]) for i in np.flatnonzero(wanted)],)

    def replay(
        self, seedings: list[Seeding], ages: np.ndarray, rewards: np.ndarray, *actions: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Repeats each episode's last `age` steps of `[n, T]`. Returns whether they paid `rewards`, then `obs`."""
        faithful = np.zeros(len(self._envs), bool)
        for i, env in enumerate(self._envs):
            if (seeding := seedings[i]) is None:
                break
            obs, steps = self._reset_from(i, seeding), slice(rewards.shape[1] - ages[i], None)
            for action, expected in zip(self._rows([x[i, steps] for x in actions]), rewards[i, steps], strict=True):
                obs, reward, terminated, truncated, _ = env.step(action)
                if terminated or truncated or not same(np.float32(as_number(reward)), expected):
                    return faithful, *self._written()
            self._write(i, obs)
            faithful[i] = True
        return faithful, *self._written()

    def close(self) -> None:
        for key in [key for key, owner in _LIVE.items() if owner is self]:
            del _LIVE[key]
        with contextlib.ExitStack() as stack:  # One that raises leaves no other open.
            self._slots = []
            while self._envs:
                stack.callback(self._envs.pop(0).close)

    def _reset_from(self, i: int, seeding: int | dict[str, Any]) -> Any:
        env = self._envs[i]
        if isinstance(seeding, int):
            env.action_space.seed(seeding + 1)
            if not (isinstance(first := env.reset(seed=seeding), tuple) and len(first) == 2):
                raise UsageError("The environment's reset must return (obs, info). The old Gym API returned only obs.")
            return first[0]
        env.unwrapped.np_random.bit_generator.state = seeding
        return env.reset()[0]

    def _written(self) -> tuple[np.ndarray, ...]:
        return tuple(map(np.ndarray.copy, self._batch))

    def _write(self, i: int, obs: Any) -> None:
        batch = self._batch
        if getattr(obs, "shape", None) == self._shape and not (self._bytes and obs.dtype != np.uint8):
            batch[0][i] = obs
            return
        if self._entries and self._write_entries(batch, i, obs):
            return
        for rows, (path, leaf), value in zip(batch, self._leaves, leaves_like(self._layout, obs, "obs"), strict=True):
            x = np.asarray(value)
            if x.dtype.kind in "OUS" or (x.shape != leaf.shape and not x.size == leaf.size == 1):
                got = f"has shape {x.shape}" if x.dtype.kind not in "OUS" else f"is a {type(value).__name__}"
                raise UsageError(f"The environment's {path} {got}, but its space has numbers of shape {leaf.shape}.")
            rows[i] = (as_bytes(x, f"The environment's {path}") if leaf.dtype == np.uint8 else x).reshape(leaf.shape)

    def _write_entries(self, batch: list[np.ndarray], i: int, obs: Any) -> bool:
        """The quick way for a dict of numeric arrays of the right shapes. Returns whether `obs` was one."""
        if not isinstance(obs, dict) or len(obs) != len(batch):
            return False
        for rows, (key, shape, is_bytes) in zip(batch, self._entries, strict=True):
            x = obs.get(key)
            if not isinstance(x, _NUMPY) or x.shape != shape or x.dtype.kind not in "biuf":
                return False
            if is_bytes and x.dtype != np.uint8:
                return False
            rows[i] = x
        return True

    def _rows(self, leaves: Sequence[np.ndarray]) -> Any:
        if self._action_nest is self._action_spaces[0]:
            return _split_rows(self._action_nest, leaves[0])
        columns = map(_split_rows, self._action_spaces, leaves)
        return [rebuild(self._action_nest, iter(row)) for row in zip(*columns, strict=True)]


def _skip_checks(env: gymnasium.Env) -> None:
    """Lets steps pass by the checks of `gymnasium.make` that have seen a reset and a step, and so only hand them on."""
    if isinstance(env, gymnasium.Wrapper):
        _skip_checks(env.env)
        passed = env.has_reset if type(env) is OrderEnforcing else type(env) is PassiveEnvChecker and env.checked_step
        if passed:
            vars(env).setdefault("step", env.env.step)


def same(x: Any, y: Any) -> bool:
    """Whether they are equal but for denormal numbers, which XLA's threads round to 0 and other threads do not."""
    tiny = np.finfo(np.float32).tiny
    return bool(np.all((x == y) | ((abs(x) < tiny) & (abs(y) < tiny))))


def as_bytes(x: np.ndarray, name: str) -> np.ndarray:
    """`x` as `uint8`, unless that would change it."""
    with np.errstate(over="ignore", invalid="ignore"):
        cast = x.astype(np.uint8, copy=False)
    if x.dtype != np.uint8 and (changed := cast != x).any():
        raise UsageError(f"{name} holds {x[changed][0]}, but its space has whole numbers from 0 to 255.")
    return cast


def _split_rows(space: gymnasium.Space, batch: np.ndarray) -> Any:
    if batch.ndim > 1:
        return [batch[i] for i in range(len(batch))]  # Iterating over an array ends in a slow IndexError.
    # Environments check and compare a Python int faster than a NumPy one.
    return batch.tolist() if isinstance(space, gymnasium.spaces.Discrete) else list(map(np.array, batch))


def as_number(reward: Any) -> float:
    """A reward of any scalar type, or an array of one element."""
    try:
        return float(reward.item() if hasattr(reward, "item") else reward)
    except (TypeError, ValueError) as error:
        got = f"shape {np.shape(reward)}" if np.ndim(reward) else repr(reward)
        raise UsageError(f"The environment's reward must be one number; got {got}.") from error
