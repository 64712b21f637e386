"""Observation and reward normalization, for acting and for learning alike."""

import functools
from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.actors import Act, Wrapper
from jaxrl.core.apply import Apply
from jaxrl.core.learner import Learner, TrainState
from jaxrl.core.spaces import ACTION_MASK, Range, Spaces
from jaxrl.core.struct import Struct
from jaxrl.core.transition import Transition
from jaxrl.core.types import Float, State, Tree
from jaxrl.learners import Chain, Track, TrackReturns
from jaxrl.networks.images import is_image

_GROUPS = ("observations", "images")


class Normalizer(Struct):
    """Standardizes each entry of a Box observation (an image as a whole) and clips it to 5 deviations.

    Rewards are divided by the root mean square of their discounted sum. Unlike a standard deviation, that is
    not zero when the reward is constant. They are never centered, which would change the best policy.

    Attributes:
        reward_gamma: The discount of that sum. 0 scales by the rewards themselves, and None leaves them alone.
        reward_clip: A bound on scaled rewards.
    """

    spaces: Spaces
    _: KW_ONLY
    reward_gamma: Float | None = None
    reward_clip: Float = jnp.inf

    def obs(self, state: State, obs: Tree) -> Tree:
        """The normalized observation. Before any statistics exist, it is only cast to floats."""
        moments = {path: m for group in _GROUPS for path, m in state.get(group, {}).items()}

        def normalize(keys: tuple, x: Array) -> Array:
            path = _path(keys)
            if path in moments:
                return moments[path].normalize(x, clip=5.0)
            return x.astype(float) if path in self._groups else x

        return jax.tree.map_with_path(normalize, obs)

    def batch(self, train_state: TrainState, batch: Transition) -> Transition:
        """The normalized batch, for `Rewrite`."""
        state, reward = train_state.state, batch.reward
        if "returns" in state:
            scale = jnp.sqrt(state["returns"].mean ** 2 + state["returns"].variance + 1e-16)
            reward = jnp.clip(reward / scale, -self.reward_clip, self.reward_clip)
        return batch.replace(obs=self.obs(state, batch.obs), next_obs=self.obs(state, batch.next_obs), reward=reward)

    def tracking(self, learner: Learner) -> Learner:
        """`learner`, between the learners that keep the statistics.

        Those of the rewards come first, so that they cover the batch. Those of the observations come last, so
        that learning sees the inputs that acting saw.
        """
        rewards = [] if self.reward_gamma is None else [TrackReturns(gamma=self.reward_gamma)]
        observations = [
            Track(functools.partial(self._select, group), name=group, pooled=group == "images")
            for group in _GROUPS
            if group in self._groups.values()
        ]
        return Chain(*rewards, learner, *observations)

    def _select(self, group: str, batch: Transition) -> dict[str, Array]:
        leaves = {_path(keys): x for keys, x in jax.tree.leaves_with_path(batch.obs)}
        return {path: x for path, x in leaves.items() if self._groups.get(path) == group}

    @property
    def _groups(self) -> dict[str, str]:
        leaves = {_path(keys): leaf for keys, leaf in jax.tree.leaves_with_path(self.spaces.obs)}
        if self.spaces.masked:
            del leaves[f"obs/{ACTION_MASK}"]
        return {path: _GROUPS[is_image(leaf)] for path, leaf in leaves.items() if isinstance(leaf, Range)}


class Normalized(Wrapper):
    """Shows an actor normalized observations."""

    normalizer: Normalizer

    def act(self, apply: Apply, step: Array, obs: Tree, carry: Tree, key: Array, *, greedy: bool) -> Act:
        return self.actor.act(apply, step, self.normalizer.obs(apply.state, obs), carry, key, greedy=greedy)


def _path(keys: tuple) -> str:
    return "/".join(["obs", *(jax.tree_util.keystr((key,), simple=True) for key in keys)])
