"""Steps a list of Gymnasium environments with little overhead. Workers import this, so it needs no JAX."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from jaxrl.core.errors import UsageError
from jaxrl.envs.nests import leaves_like, named_leaves, nest_of, rebuild

ORIGIN_BYTES = 256
"""Room for the state of Gymnasium's generator as JSON, which takes under 180."""


class Copies:
    """`n` environments from one function, in their own units.

    Every argument and every result of a method is an array with one row for each environment, so that workers can
    split and join them. Observations and actions come last, as the leaves of their nests.

    Args:
        build: Makes one environment.
        layout: An observation whose leaves give the shapes and dtypes to collect observations in.
        n: How many to make.
    """

    def __init__(self, build: Callable[[], gymnasium.Env], layout: Any, n: int) -> None:
        self._envs: list[gymnasium.Env] = []
        try:
            self._envs.extend(build() for _ in range(n))
            if len({id(env.unwrapped) for env in self._envs}) < n:
                raise UsageError("The function given to make must build a new environment each time it is called.")
        except BaseException:
            self.close()
            raise
        self._layout, self._leaves = layout, named_leaves(layout, "obs")
        self._shape = layout.shape if isinstance(layout, np.ndarray) else ...
        self._action_nest = nest_of(self._envs[0].action_space)
        self._action_spaces = [space for _, space in named_leaves(self._action_nest, "action")]
        self._origins: list[Any] = [None] * n

    def start(self, seeds: np.ndarray) -> tuple[np.ndarray, ...]:
        """Seeds and resets every environment. Returns `obs`."""
        obs = self._empty()
        for i, seed in enumerate(seeds.tolist()):
            self._write(obs, i, self._reset_from(i, seed))
        return tuple(obs)

    def step(self, *action: np.ndarray) -> tuple[np.ndarray, ...]:
        """Returns `reward, terminated, truncated, *next_obs, *obs`, where `obs` follows any reset."""
        n, next_obs, rewards, restarts = len(self._envs), self._empty(), [], []
        terminations, truncations = np.zeros(n, bool), np.zeros(n, bool)
        for i, (env, one_action) in enumerate(zip(self._envs, self._rows(action), strict=True)):
            obs, reward, terminated, truncated, _ = env.step(one_action)
            self._write(next_obs, i, obs)  # At once, because the environment may use the same buffer again.
            rewards.append(reward if isinstance(reward, float) else _number(reward))
            if terminated or truncated:
                terminations[i], truncations[i] = bool(terminated), bool(truncated)
                restarts.append(i)
        current = [leaf.copy() for leaf in next_obs] if restarts else next_obs
        for i in restarts:
            env = self._envs[i]
            generator = env.unwrapped.np_random
            self._origins[i] = generator.bit_generator.state if isinstance(generator, np.random.Generator) else None
            self._write(current, i, env.reset()[0])
        return np.array(rewards, np.float32), terminations, truncations, *next_obs, *current

    def origins(self) -> tuple[np.ndarray]:
        """What each episode began from, as padded JSON: its seed, the generator's state before its reset, or null."""
        texts = [json.dumps(origin, default=np.ndarray.tolist) for origin in self._origins]
        padded = "".join((text if len(text) <= ORIGIN_BYTES else "null").ljust(ORIGIN_BYTES) for text in texts)
        return (np.frombuffer(padded.encode(), np.uint8).reshape(-1, ORIGIN_BYTES).copy(),)

    def replay(
        self, origins: np.ndarray, ages: np.ndarray, rewards: np.ndarray, *actions: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Repeats each episode's last `age` steps of `[n, T]`. Returns whether they paid `rewards`, then `obs`."""
        faithful, current = np.zeros(len(self._envs), bool), self._empty()
        for i, env in enumerate(self._envs):
            if (origin := json.loads(origins[i].tobytes())) is None:
                break
            obs, steps = self._reset_from(i, origin), slice(rewards.shape[1] - ages[i], None)
            for action, expected in zip(self._rows([x[i, steps] for x in actions]), rewards[i, steps], strict=True):
                obs, reward, terminated, truncated, _ = env.step(action)
                if terminated or truncated or np.float32(_number(reward)) != expected:
                    return faithful, *current
            self._write(current, i, obs)
            faithful[i] = True
        return faithful, *current

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()

    def _reset_from(self, i: int, origin: int | dict[str, Any]) -> Any:
        env, self._origins[i] = self._envs[i], origin
        if isinstance(origin, int):
            env.action_space.seed(origin + 1)
            return env.reset(seed=origin)[0]
        env.unwrapped.np_random.bit_generator.state = origin
        return env.reset()[0]

    def _empty(self) -> list[np.ndarray]:
        return [np.zeros((len(self._envs), *leaf.shape), leaf.dtype) for _, leaf in self._leaves]

    def _write(self, batch: list[np.ndarray], i: int, obs: Any) -> None:
        if getattr(obs, "shape", None) == self._shape:
            batch[0][i] = obs
            return
        for rows, (path, leaf), value in zip(batch, self._leaves, leaves_like(self._layout, obs, "obs"), strict=True):
            x = np.asarray(value)
            if x.dtype.kind in "OUS" or (x.shape != leaf.shape and not x.size == leaf.size == 1):
                got = f"has shape {x.shape}" if x.dtype.kind not in "OUS" else f"is a {type(value).__name__}"
                raise UsageError(f"The environment's {path} {got}, but its space has numbers of shape {leaf.shape}.")
            rows[i] = x.reshape(leaf.shape)

    def _rows(self, leaves: Sequence[np.ndarray]) -> Any:
        if self._action_nest is self._action_spaces[0]:
            return _members(self._action_nest, leaves[0])
        columns = map(_members, self._action_spaces, leaves)
        return [rebuild(self._action_nest, iter(row)) for row in zip(*columns, strict=True)]


def _members(space: gymnasium.Space, batch: np.ndarray) -> Any:
    if batch.ndim > 1:
        return [batch[i] for i in range(len(batch))]  # Iterating over an array ends in a slow IndexError.
    # Environments check and compare a Python int faster than a NumPy one.
    return batch.tolist() if isinstance(space, gymnasium.spaces.Discrete) else list(map(np.array, batch))


def _number(reward: Any) -> float:
    try:
        return float(reward.item() if hasattr(reward, "item") else reward)
    except (TypeError, ValueError) as error:
        got = f"shape {np.shape(reward)}" if np.ndim(reward) else repr(reward)
        raise UsageError(f"The environment's reward must be one number; got {got}.") from error
