"""Copies of a Gymnasium environment, here or in workers, that are restored by replaying their episodes."""

import collections
import functools
from collections.abc import Callable, Sequence

import gymnasium
import jax
import numpy as np

from jaxrl.core.spaces import Choice, Spaces
from jaxrl.core.types import Tree
from jaxrl.envs.codec import decode_leaves, encode_obs
from jaxrl.envs.copies import Copies
from jaxrl.envs.env import GymEnv, Outcome, Stepper
from jaxrl.envs.masks import METHOD, MaskInObservation
from jaxrl.envs.nests import leaves_like, rebuild
from jaxrl.envs.probing import find_mask
from jaxrl.envs.workers import Workers, pack
from jaxrl.envs.wrapping import build_wrapped, time_limit_of

MAX_REPLAY = 100_000
"""The longest unfinished episode that a snapshot can restore."""


class ReplicatedEnv(GymEnv):
    """A function that builds a `gymnasium.Env`, described by `probe`, one of its results, which is closed here."""

    def __init__(
        self, build: Callable[[], gymnasium.Env], probe: gymnasium.Env, *, workers: int, action_mask: bool | None
    ) -> None:
        try:
            self.name = probe.spec.id if probe.spec else type(probe.unwrapped).__name__
            self.time_limit = time_limit_of(probe)
            spaces = probe.observation_space, probe.action_space
            if mask := find_mask(probe, *spaces, action_mask, lambda: probe.has_wrapper_attr(METHOD)):
                wrap = functools.partial(MaskInObservation, origin=mask.origin, size=mask.size)
                build, probe = functools.partial(build_wrapped, build, [wrap]), wrap(probe)
                probe.reset(seed=0)
            self.observation_space, self.action_space = probe.observation_space, probe.action_space
        finally:
            probe.close()
        if workers:
            pack(build)
        self.build, self.workers = build, workers

    def open(self, n: int, seed: int) -> Stepper:
        return _ReplicatedStepper(self, n, seed)


class _ReplicatedStepper(Stepper):
    def __init__(self, env: ReplicatedEnv, n: int, seed: int) -> None:
        super().__init__(env, n, seed)
        layout = _layout(env.spaces)
        self._copies = Workers(env.build, layout, n, env.workers) if env.workers else Copies(env.build, layout, n)
        # The reward and the agent's action, for each step since the oldest running episode began.
        self._log: collections.deque[Sequence[np.ndarray]] = collections.deque()
        # Ranges are collected in the agent's form already.
        self._only_ranges = not any(isinstance(leaf, Choice) for leaf in jax.tree.leaves(env.spaces.obs))
        self._action = jax.eval_shape(lambda: env.spaces.zero_action(n))
        try:
            self._start(self._seeds())
        except BaseException:
            self.close()
            raise

    def step(self, action: Tree) -> Outcome:
        reward, terminated, truncated, *leaves = self._copies.step(*decode_leaves(self._spaces, action))
        self._steps += 1
        self._log.append((reward.copy(), *map(np.array, leaves_like(self._action, action, "action"))))
        ended, half = terminated | truncated, len(leaves) // 2
        self.obs = next_obs = self._observe(leaves[:half], final=ended)
        if np.count_nonzero(ended):
            self._began[ended] = self._steps
            self.obs = self._observe(leaves[half:])
        if not self._steps % 256:
            self._forget()
        return Outcome(next_obs, reward, terminated, truncated)

    def snapshot(self) -> dict[str, np.ndarray]:
        ages = self._forget()
        if ages.max() > MAX_REPLAY:
            return super().snapshot()
        kinds = [jax.ShapeDtypeStruct((self._n,), np.float32), *jax.tree.leaves(self._action)]
        rewards, *actions = (
            np.array([entry[i] for entry in self._log], None if self._log else kind.dtype).reshape(-1, *kind.shape)
            for i, kind in enumerate(kinds)
        )
        arrays = {"origins": self._copies.origins()[0], "ages": ages, "rewards": rewards}
        arrays |= {f"actions_{i}": x for i, x in enumerate(actions)}
        return super().snapshot() | arrays | {f"obs_{i}": x for i, x in enumerate(jax.tree.leaves(self.obs))}

    def close(self) -> None:
        self._copies.close()

    def _start(self, seeds: np.ndarray) -> None:
        self._began = np.full(self._n, self._steps, np.int64)
        self._log.clear()
        self.obs = self._observe(self._copies.start(seeds))

    def _replay(self, snapshot: dict[str, np.ndarray]) -> bool:
        if "ages" not in snapshot or len(snapshot["ages"]) != self._n:
            return False
        ages, rewards = snapshot["ages"].astype(np.int64), snapshot["rewards"]
        actions = [snapshot[f"actions_{i}"] for i in range(len(jax.tree.leaves(self._action)))]
        decoded = decode_leaves(self._spaces, rebuild(self._action, (x.swapaxes(0, 1) for x in actions)))
        faithful, *leaves = self._copies.replay(snapshot["origins"], ages, rewards.T, *decoded)
        if not faithful.all():
            return False
        self.obs = encode_obs(self._spaces, rebuild(self._spaces.obs, iter(leaves)))
        self._began, self._log = self._steps - ages, collections.deque(zip(rewards, *actions, strict=True))
        return all(np.array_equal(x, snapshot[f"obs_{i}"]) for i, x in enumerate(jax.tree.leaves(self.obs)))

    def _observe(self, leaves: Sequence[np.ndarray], final: np.ndarray | bool = False) -> Tree:
        obs = rebuild(self._spaces.obs, iter(leaves))
        return self._with_legal_actions(obs if self._only_ranges else encode_obs(self._spaces, obs), final)

    def _forget(self) -> np.ndarray:
        """Drops the steps that no restorable episode needs. Returns the age of each episode."""
        ages = self._steps - self._began
        for _ in range(len(self._log) - ages.max(initial=0, where=ages <= MAX_REPLAY)):
            self._log.popleft()
        return ages


def _layout(spaces: Spaces) -> Tree:
    """Choices are collected as floats, so that a fraction is refused by `encode_obs` instead of being cut off."""
    return jax.tree.map(lambda x: np.zeros(x.shape, float if isinstance(x, Choice) else x.dtype), spaces.obs)
