"""Copies of a Gymnasium environment, here or in workers, that are restored by replaying their episodes."""

import collections
import functools
import itertools
import json
from collections.abc import Callable, Sequence

import gymnasium
import jax
import numpy as np

from jaxrl.core import Choice, Range, Spaces, Tree
from jaxrl.envs.codec import batch_decoder, decode_leaves, encode_obs
from jaxrl.envs.env import GymEnv, Outcome, Stepper
from jaxrl.envs.goals import HostedJudge, Judge, unstepped_copy
from jaxrl.envs.gym.copies import EnvList, Seeding, same
from jaxrl.envs.gym.masks import METHOD, MaskInObservation
from jaxrl.envs.gym.probing import find_mask
from jaxrl.envs.gym.statistics import statistics_of
from jaxrl.envs.gym.workers import WorkerPool, pack
from jaxrl.envs.gym.wrapping import build_wrapped, time_limit_of, wrappers_of
from jaxrl.envs.nests import rebuild

MAX_REPLAY = 100_000
"""The longest unfinished episode that a snapshot can restore."""

_SEEDING_BYTES = 256
"""Room for the state of Gymnasium's generator as JSON, which takes under 180."""


class ReplicatedEnv(GymEnv):
    """A function that builds a `gymnasium.Env`, described by `probe`, one of its results, which is closed here."""

    def __init__(
        self,
        build: Callable[[], gymnasium.Env],
        probe: gymnasium.Env,
        *,
        workers: int,
        action_mask: bool | None,
        signals: tuple[str, ...] = (),
    ) -> None:
        try:
            self.name = probe.spec.id if probe.spec else type(probe.unwrapped).__name__
            self.time_limit, self.statistics = time_limit_of(probe), statistics_of(probe)
            self.draws, self.wrapper_names = probe.render_mode is not None, wrappers_of(probe)
            given = probe.unwrapped.spec.kwargs if probe.unwrapped.spec else {}
            self.attributes = {name: x for name, x in given.items() if name != "render_mode"}
            spaces = probe.observation_space, probe.action_space
            if mask := find_mask(probe, *spaces, action_mask, lambda: probe.has_wrapper_attr(METHOD)):
                wrap = functools.partial(MaskInObservation, source=mask.source, size=mask.size)
                build, probe = functools.partial(build_wrapped, build, [wrap]), wrap(probe)
                probe.reset(seed=0)
            self.observation_space, self.action_space = probe.observation_space, probe.action_space
        finally:
            probe.close()
        if workers:
            pack(build)
        self.build, self.workers, self.signal_names = build, workers, signals

    def open(self, n: int, seed: int) -> Stepper:
        return _ReplicatedStepper(self, n, seed)

    def _judge(self, spaces: Spaces) -> Judge:
        return HostedJudge(self.name, spaces, functools.partial(unstepped_copy, self.build))


_Moment = tuple[int, Tree, list[tuple[int, Seeding]]]
"""After how many steps, with which observations, and each episode's first step and seeding."""


class _ReplicatedStepper(Stepper):
    _episodes: list[tuple[int, Seeding]]

    def __init__(self, env: ReplicatedEnv, n: int, seed: int) -> None:
        super().__init__(env, n, seed)
        copies = env.build, _layout(env.spaces), n, env.spaces.signals
        self._envs = WorkerPool(*copies, env.workers) if env.workers else EnvList(*copies)
        # The reward and the agent's action, for each step since the oldest running episode began.
        self._log: collections.deque[Sequence[np.ndarray]] = collections.deque()
        # Box observations with no action mask need no encoding, since they are collected as the agent reads them.
        self._plain = all(isinstance(x, Range) for x in jax.tree.leaves(env.spaces.obs)) and not env.spaces.masked
        self._one_array = isinstance(env.spaces.obs, Range)
        self._action, self._decode = jax.eval_shape(lambda: env.spaces.zero_action(n)), batch_decoder(env.spaces, n)
        self._marked: _Moment | None = None
        try:
            self._start(self._seeds())
        except BaseException:
            self.close()
            raise

    def send(self, action: Tree) -> None:
        self._envs.send(*self._decode(action))

    def step(self, action: Tree) -> Outcome:
        reward, terminated, truncated, rows, restarts, *leaves = self._envs.step(*self._decode(action))
        if isinstance(action, dict):
            self._log.append((reward, np.array(action["continuous"]), np.array(action["discrete"])))
        else:
            self._log.append((reward, np.array(action)))
        self._steps += 1
        half, self.infos = len(leaves) // 2, ()
        if restarts:
            ended = terminated | truncated
            next_obs, self.obs = self._observe(leaves[:half], final=ended), self._observe(leaves[half:])
            self.infos, self._episodes = [restart.info for restart in restarts], self._episodes.copy()
            for i, restart in zip(ended.nonzero()[0].tolist(), restarts, strict=True):
                self._episodes[i] = self._steps, restart.seeding
        else:
            self.obs = next_obs = leaves[0] if self._one_array else self._observe(leaves[:half])
        if not self._steps % 256:
            self._forget()
        signals = dict(zip(self._spaces.signals, np.array(rows, np.float32).T, strict=True)) if rows else None
        return Outcome(next_obs, reward, terminated, truncated, None, signals)

    def latest_infos(self, rows: np.ndarray) -> list[dict[str, float]]:
        return self._envs.infos(rows)[0]

    def abort(self) -> None:
        if isinstance(self._envs, WorkerPool):
            self._envs.kill()

    def mark(self) -> None:
        self._marked = self._steps, self.obs, self._episodes

    def snapshot(self) -> dict[str, np.ndarray]:
        (steps, obs, episodes), ages = self._forget()
        arrays = {"steps": np.array(steps, np.int64)}
        if ages.max() > MAX_REPLAY:
            return arrays
        log = list(itertools.islice(self._log, ages.max()))
        kinds = [jax.ShapeDtypeStruct((self._n,), np.float32), *jax.tree.leaves(self._action)]
        rewards, *actions = (
            np.array([entry[i] for entry in log], None if log else kind.dtype).reshape(-1, *kind.shape)
            for i, kind in enumerate(kinds)
        )
        arrays |= {"origins": _as_rows([seeding for _, seeding in episodes]), "ages": ages, "rewards": rewards}
        arrays |= {f"actions_{i}": x for i, x in enumerate(actions)}
        return arrays | {f"obs_{i}": x for i, x in enumerate(jax.tree.leaves(obs))}

    def close(self) -> None:
        self._envs.close()

    def _start(self, seeds: np.ndarray) -> None:
        self._episodes = [(self._steps, seed) for seed in seeds.tolist()]
        self._log.clear()
        self.obs = self._observe(self._envs.start(seeds))

    def _replay(self, snapshot: dict[str, np.ndarray]) -> bool:
        if "ages" not in snapshot or len(snapshot["ages"]) != self._n:
            return False
        ages, rewards = snapshot["ages"].astype(np.int64), snapshot["rewards"]
        seedings = [json.loads(row.tobytes()) for row in snapshot["origins"]]
        actions = [snapshot[f"actions_{i}"] for i in range(len(jax.tree.leaves(self._action)))]
        decoded = decode_leaves(self._spaces, rebuild(self._action, (x.swapaxes(0, 1) for x in actions)))
        faithful, *leaves = self._envs.replay(seedings, ages, rewards.T, *decoded)
        if not faithful.all():
            return False
        self.obs = encode_obs(self._spaces, rebuild(self._spaces.obs, iter(leaves)))
        self._episodes = list(zip((self._steps - ages).tolist(), seedings, strict=True))
        self._log = collections.deque(zip(rewards, *actions, strict=True))
        return all(same(x, snapshot[f"obs_{i}"]) for i, x in enumerate(jax.tree.leaves(self.obs)))

    def _observe(self, leaves: Sequence[np.ndarray], final: np.ndarray | bool = False) -> Tree:
        if self._plain:
            return rebuild(self._spaces.obs, iter(leaves))
        return self._with_legal_actions(encode_obs(self._spaces, rebuild(self._spaces.obs, iter(leaves))), final)

    def _forget(self) -> tuple[_Moment, np.ndarray]:
        """Drops the steps that no snapshot needs. Returns the moment that one would hold, and its episodes' ages."""
        steps, _, episodes = moment = self._marked or (self._steps, self.obs, self._episodes)
        ages = np.array([steps - began for began, _ in episodes], np.int64)
        needed = self._steps - steps + ages.max(initial=0, where=ages <= MAX_REPLAY)
        for _ in range(len(self._log) - needed):
            self._log.popleft()
        return moment, ages


def _as_rows(seedings: list[Seeding]) -> np.ndarray:
    """Each seeding as padded JSON."""
    texts = [json.dumps(seeding, default=np.ndarray.tolist) for seeding in seedings]
    padded = "".join((text if len(text) <= _SEEDING_BYTES else "null").ljust(_SEEDING_BYTES) for text in texts)
    return np.frombuffer(padded.encode(), np.uint8).reshape(-1, _SEEDING_BYTES).copy()


def _layout(spaces: Spaces) -> Tree:
    """Choices are collected as floats, so that a fraction is refused by `encode_obs` instead of being cut off."""
    return jax.tree.map(lambda x: np.zeros(x.shape, float if isinstance(x, Choice) else x.dtype), spaces.obs)
