"""EnvPool. A pool is seeded only when it is built, so every run and every evaluation gets a new one."""

import copy
import importlib
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from jaxrl.envs.env import GymEnv, Stepper
from jaxrl.envs.gym.masks import KEY
from jaxrl.envs.gym.vector import UserVectorEnv
from jaxrl.envs.gym.wrapping import build_wrapped
from jaxrl.envs.info import scalars
from jaxrl.errors import UsageError, unknown

PREFIX = "envpool/"

_BOOKKEEPING = ("env_id", "players", "elapsed_step")
_NO_LIMIT = 2**31 - 1


class Pool(VectorEnv):
    """A vector environment of `n` copies like those of `template`, whose `reset(seed=...)` works.

    It counts each episode's steps itself, since EnvPool leaves it to each task to end at `max_episode_steps`.
    """

    def __init__(self, template: Any, n: int, changes: dict[str, Any], repeat: int, signals: Sequence[str]) -> None:
        self.num_envs, self.metadata = n, {"autoreset_mode": AutoresetMode.NEXT_STEP}
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Its bounds are cast to float32.
            self.single_observation_space, self.single_action_space = template.observation_space, template.action_space
        self.observation_space = batch_space(self.single_observation_space, n)
        self.action_space = batch_space(self.single_action_space, n)
        self._template, self._repeat, self._signals = template, repeat, signals
        self._config = template.spec.config._replace(num_envs=n, batch_size=n, **changes)
        self._pool: Any = None

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None or self._pool is None:
            seeds = seed if isinstance(seed, list) else [(seed or 0) + i for i in range(self.num_envs)]
            spec = type(self._template.spec)(self._config._replace(seed=seeds[0], env_seed=seeds))
            self._pool = type(self._template)(spec)
            self._pool._gym_observation_space = self.single_observation_space  # Or it is built, and warns, again.
        self._ended, self._cut = np.zeros((2, self.num_envs), bool)
        self._time = np.zeros(self.num_envs, int)
        obs, info = self._pool.reset()
        return obs, _scores(info)

    def step(self, action: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self._pool.step(action)
        info, limit = _scores(info), self._config.max_episode_steps
        if self._cut.any():  # The pool knows nothing of their ending, and has just taken them one step further.
            rows = np.flatnonzero(self._cut)
            fresh = self._pool.reset(rows.astype(np.int32))
            _put((obs, info, reward, terminated, truncated), rows, (fresh[0], _scores(fresh[1]), 0, False, False))
        self._time = np.where(self._ended, 0, self._time + 1)
        sums = (
            {name: x.astype(np.float32) for name, x in scalars(info, reward.shape).items() if name in self._signals}
            if self._signals
            else {}
        )
        for _ in range(self._repeat - 1):
            if not len(rows := np.flatnonzero(~(terminated | truncated | self._ended) & (self._time < limit))):
                break
            new = self._pool.step(jax.tree.map(lambda x, rows=rows: x[rows], action), rows)
            reward[rows] += new[1]
            self._time[rows] += 1
            _put((obs, terminated, truncated, info), rows, (new[0], new[2], new[3], _scores(new[4])))
            for name, total in sums.items():
                total[rows] += scalars(info, reward.shape)[name][rows]
        self._ended = terminated | truncated
        self._cut = (self._time >= limit) & ~self._ended
        self._ended |= self._cut
        return obs, reward, terminated, truncated | self._cut, info | sums


class _Choices(VectorWrapper):
    """A pool of Jumanji's whose observation has an action mask, with the actions that the `jumanji/` id has.

    EnvPool declares an action of several parts as a Box. Its mask has either a row for each part, or an entry for each
    combination of the parts, which makes them one choice.
    """

    def __init__(self, pool: Pool) -> None:
        super().__init__(pool)
        box: Any = pool.single_action_space
        shape = pool.single_observation_space[KEY].shape  # type: ignore[index]
        is_box = isinstance(box, Box)
        self._combined = shape if is_box and shape == tuple(box.high + 1) else None
        self._parts = shape[0] if is_box and not self._combined else 1
        if is_box:
            self.single_action_space = Discrete(math.prod(shape)) if self._combined else MultiDiscrete(box.high + 1)
            self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed)
        return self._movable(obs), info

    def step(self, actions: Any) -> Any:
        actions = np.stack(np.unravel_index(actions, self._combined), -1) if self._combined else actions
        obs, *outcome = self.env.step(actions)
        return self._movable(obs), *outcome

    def _movable(self, obs: dict[str, Any]) -> dict[str, Any]:
        """A trapped snake has no legal move, and must still make one."""
        legal = obs[KEY].reshape(self.num_envs, self._parts, -1) != 0
        return obs | {KEY: (legal | ~legal.any(-1, keepdims=True)).reshape(obs[KEY].shape).astype(obs[KEY].dtype)}


class Pools(GymEnv):
    """Builds a `Pool` of as many copies as are wanted. `workers` is the number of its threads."""

    masks_steps = True

    def __init__(
        self,
        pool: Any,
        wrappers: Sequence[Callable[[Any], Any]],
        workers: int,
        action_mask: bool | None,
        max_episode_steps: int | None,
        action_repeat: int | None,
        signals: tuple[str, ...],
    ) -> None:
        if not isinstance(pool, VectorEnv):
            raise UsageError("This pool has the dm_env interface. Build it with envpool.make_gymnasium instead.")
        if pool.config["max_num_players"] > 1:  # type: ignore[attr-defined]
            raise UsageError("This pool's game has several players, but only pools with one player are supported.")
        config, repeat = pool.config, action_repeat or 1  # type: ignore[attr-defined]
        limit = max_episode_steps or config["max_episode_steps"]
        changes = {"max_episode_steps": limit, "num_threads": workers or config["num_threads"]}
        self._pool, self._wrappers = lambda n: Pool(pool, n, changes, repeat, signals), wrappers
        self.name, self.num_envs, self.signal_names = type(pool).__name__, pool.num_envs, signals
        self.time_limit = -(-limit // repeat) if limit < _NO_LIMIT else None
        self._probe(action_mask)

    def unmasked(self) -> "Pools":
        """The same pools, without the mask that they would use."""
        twin = copy.copy(self)
        vars(twin).pop("spaces", None)
        twin._probe(False)
        return twin

    def _probe(self, action_mask: bool | None) -> None:
        wrappers, observed = self._wrappers, self._pool(1).single_observation_space
        if isinstance(observed, Dict) and KEY in observed.spaces and action_mask is not False:
            wrappers = [_Choices, *wrappers]
        self._build = lambda n: build_wrapped(lambda: self._pool(n), wrappers)
        probe = UserVectorEnv(self._build(1), action_mask=action_mask)
        self.observation_space, self.action_space = probe.observation_space, probe.action_space
        self.statistics, self._masked = probe.statistics, bool(probe.mask)

    def open(self, n: int, seed: int) -> Stepper:
        env = UserVectorEnv(self._build(n), action_mask=self._masked, signals=self.signal_names)
        env.name, env.seeds_each = self.name, True
        return env.open(n, seed)


def from_id(
    name: str,
    wrappers: Sequence[Callable[[Any], Any]],
    workers: int,
    action_mask: bool | None,
    max_episode_steps: int | None,
    action_repeat: int | None,
    signals: tuple[str, ...],
    **kwargs: Any,
) -> Pools:
    """`envpool/Name-v0`. Unless `num_envs` is among the keywords, the agent decides the number of copies."""
    envpool = importlib.import_module("envpool")
    if name not in (known := [PREFIX + task for task in envpool.list_all_envs()]):
        raise unknown("environment", name, known)
    for key in kwargs.keys() & {"seed", "env_seed", "batch_size"}:
        raise UsageError(f"{key} does not apply to {name}: the run seeds its pool, and steps all copies together.")
    pool = envpool.make_gymnasium(name.removeprefix(PREFIX), **kwargs)
    pools = Pools(pool, wrappers, workers, action_mask, max_episode_steps, action_repeat, signals)
    pools.num_envs = kwargs.get("num_envs")
    return pools


def _scores(info: dict[str, Any]) -> dict[str, Any]:
    """EnvPool's versions of pgx's games have their own name for the mask."""
    return {KEY if key == "legal_action_mask" else key: x for key, x in info.items() if key not in _BOOKKEEPING}


def _put(batch: Any, rows: np.ndarray, values: Any) -> None:
    for whole, part in zip(jax.tree.leaves(batch), jax.tree.leaves(values), strict=True):
        whole[rows] = part
