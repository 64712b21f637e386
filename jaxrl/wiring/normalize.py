"""Observation and reward normalization, for acting and for learning alike."""

import dataclasses
import functools
from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.actors import Act, Wrapper
from jaxrl.core import (
    ACHIEVED,
    ACTION_MASK,
    DESIRED,
    Agent,
    Apply,
    Aux,
    Float,
    Learner,
    Range,
    Spaces,
    State,
    Struct,
    TrainState,
    Transition,
    Tree,
    masked_mean,
    parts,
)
from jaxrl.errors import UsageError
from jaxrl.learners.compose import Chain, Rewrite, viewing
from jaxrl.learners.hindsight import Hindsight
from jaxrl.learners.replay import Replay
from jaxrl.learners.track import Track, TrackReturns
from jaxrl.learners.windows import NStep, Recent
from jaxrl.networks.images import is_image, pixel_axes
from jaxrl.ops.moments import Moments, deviation

REWARD_SIZE, RARE_REWARDS = "reward/size", "reward/rare"

OBSERVATION_GROUPS = ("observations", "images")
_TAIL = "obs_tail"
_GOALS = (f"obs/{ACHIEVED}", f"obs/{DESIRED}")
_LINEAR = 5.0
"""Deviations up to which an observation is only standardized."""
_WILD = 30.0
"""Deviations past which an observation moves the moments no further."""
_RARE = 20.0
"""A scaled reward this large comes in fewer than one step of 400."""


def normalized(agent: Agent, *, reward_gamma: Float | None = 0.0, reward_clip: Float | None = None) -> Agent:
    """`agent`, acting and learning on standardized observations and scaled rewards.

    Its replay holds raw experience, which is normalized by the current statistics when it is read. So add replay
    and a torso first. A `Rewrite` that comes before the replay is given raw batches.

    Args:
        agent: Any agent that is not normalized yet.
        reward_gamma: Rewards are divided by the root mean square of their sum under this discount. With 0 that is
            their own, which suits agents with replay; on-policy, give the agent's. None leaves them alone.
        reward_clip: A bound on scaled rewards.
    """
    if normalizer_of(agent):
        raise UsageError("This agent is normalized already. Give its recipe normalize=False, or leave it as it is.")
    fresh = not agent.offline and not any(isinstance(x, Replay) for x in parts(agent.learner))
    goals = any(isinstance(x, Hindsight) for x in parts(agent.learner))
    normalizer = Normalizer(
        agent.spaces, reward_gamma=reward_gamma, reward_clip=reward_clip, on_policy=fresh, goals=goals
    )
    learner = viewing(agent.learner, view := normalizer.batch)
    viewed = tuple(x.learner for x in parts(learner) if isinstance(x, Rewrite) and x.rewrite is view)
    for memory in (x for x in parts(viewed) if isinstance(x, Replay | NStep | Recent)):
        raise UsageError(
            f"The agent's {type(memory).__name__} would keep batches that old statistics normalized. Put it inside "
            "nothing but Chain, Rewrite, NStep and learners that define reading_through, and add curiosity last."
        )
    return dataclasses.replace(
        agent,
        networks=[(network, *_as_floats(inputs[:1]), *inputs[1:]) for network, *inputs in agent.networks],
        actor=Normalized(agent.actor, normalizer),
        # Offline, no acting has seen other statistics, so they all come first and cover the batch.
        learner=Chain(normalizer.tracking(Chain()), learner) if agent.offline else normalizer.tracking(learner),
    )


def normalizer_of(agent: Agent) -> "Normalizer | None":
    """What `normalized` gave the agent, if it has been through that."""
    return next((x for x in parts(agent.actor) if isinstance(x, Normalizer)), None)


def require_raw(agent: Agent, wiring: str) -> None:
    """Refuses an agent whose statistics would end up inside what `wiring` adds."""
    if normalizer_of(agent):
        raise UsageError(f"Apply {wiring} before normalized: this agent is normalized already.")


def _as_floats(obs: Tree) -> Tree:
    return jax.tree.map(lambda x: x.astype(float) if jnp.result_type(x) in (jnp.uint8, jnp.float32) else x, obs)


class Normalizer(Struct):
    """Standardizes each entry of a Box observation (each channel of an image), whatever its size.

    Past 5 deviations it goes on as `5 + log(z - 4)`, which keeps inputs small and different ones different. The
    logarithm has a weight, which is 1 in a new run. It is in the state, since the params rely on it as on the moments.

    Rewards are divided by the root mean square of their discounted sum. Unlike a standard deviation, that is
    not zero when the reward is constant. They are never centered, which would change the best policy.

    Attributes:
        reward_gamma: The discount of that sum. 0 scales by the rewards themselves, and None leaves them alone.
        reward_clip: A bound on scaled rewards.
        on_policy: Whether batches are whole rollouts that are learned from once, in which to look for rare rewards.
        goals: Whether achieved and desired goals share their statistics, since hindsight puts one in the other's place.
    """

    spaces: Spaces
    _: KW_ONLY
    reward_gamma: Float | None = None
    reward_clip: Float | None = None
    on_policy: bool = False
    goals: bool = False

    def obs(self, state: State, obs: Tree) -> Tree:
        """The normalized observation. Before any statistics exist, it is only cast to floats."""
        moments = {path: m for group in OBSERVATION_GROUPS for path, m in state.get(group, {}).items()}
        if self.goals and _GOALS[0] in moments:
            moments |= dict.fromkeys(_GOALS, _pooled(*(moments[path] for path in _GOALS)))

        def normalize(keys: tuple, x: Array) -> Array:
            path = _path(keys)
            if path in moments:
                return _compressed(moments[path], x, state.get(_TAIL, 1))
            return x.astype(float) if path in self._groups else x

        return jax.tree.map_with_path(normalize, obs)

    def batch(self, train_state: TrainState, batch: Transition) -> Transition:
        """The normalized batch, for `Rewrite`."""
        state, reward = train_state.state, batch.reward
        if "returns" in state:
            reward = _scaled(state["returns"], reward)
            reward = reward if self.reward_clip is None else jnp.clip(reward, -self.reward_clip, self.reward_clip)
        return batch.replace(obs=self.obs(state, batch.obs), next_obs=self.obs(state, batch.next_obs), reward=reward)

    def tracking(self, learner: Learner) -> Learner:
        """`learner`, between the learners that keep the statistics.

        Those of the rewards come first, so that they cover the batch. Those of the observations come last, so
        that learning sees the inputs that acting saw.
        """
        gamma = self.reward_gamma
        rewards = [] if gamma is None else [TrackReturns(gamma=gamma), _ReportRewards(self.on_policy)]
        pooled: dict[str, Any] = {"observations": False, "images": pixel_axes}
        observations = [
            _TrackObservations(functools.partial(self._select, group), name=group, pooled=pooled[group], limit=_WILD)
            for group in OBSERVATION_GROUPS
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
        return {path: OBSERVATION_GROUPS[is_image(leaf)] for path, leaf in leaves.items() if isinstance(leaf, Range)}


class Normalized(Wrapper):
    """Shows an actor normalized observations."""

    normalizer: Normalizer

    def act(self, apply: Apply, step: Array, obs: Tree, carry: Tree, key: Array, *, greedy: bool) -> Act:
        return self.actor.act(apply, step, self.normalizer.obs(apply.state, obs), carry, key, greedy=greedy)


class _TrackObservations(Track):
    """Starts the weight of the logarithm along with the moments."""

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        return super().init(train_state.replace(state=train_state.state | {_TAIL: jnp.ones(())}), batch)


class _ReportRewards(Learner):
    """Reports the scaled rewards' mean size, and the share of it that rare ones make up beside other rewards."""

    rare: bool

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        return train_state

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        reward = jnp.where(batch.mask, _scaled(train_state.state["returns"], batch.reward), 0)
        usual = jnp.where(jnp.abs(reward) > _RARE, 0, reward)
        # A rare gain among costs is a task's goal, and nothing else pays: that is an ordinary sparse task.
        contested = jnp.where(reward > 0, jnp.any(usual > 0), jnp.any(usual != 0))
        size, rare = (masked_mean(jnp.abs(x), batch.mask) for x in (reward, contested * (reward - usual)))
        share = {RARE_REWARDS: jnp.where(rare > 0, rare / size, 0)} if self.rare else {}
        return train_state, Aux({REWARD_SIZE: size, **share})


def _compressed(moments: Moments, x: Array, tail: Float) -> Array:
    z = (x - moments.mean) / deviation(moments)
    near = jnp.clip(z, -_LINEAR, _LINEAR)
    far = jnp.minimum(jnp.abs(z - near), 1e38)  # The quotient can overflow.
    return near + tail * jnp.sign(z) * jnp.log(1 + far)


def _pooled(first: Moments, second: Moments) -> Moments:
    """The mean and variance of an even mixture of two streams of one length."""
    spread = (first.sum_sq_dev + second.sum_sq_dev) / 2 + first.count * ((first.mean - second.mean) / 2) ** 2
    return dataclasses.replace(first, mean=(first.mean + second.mean) / 2, sum_sq_dev=spread)


def _scaled(returns: Moments, reward: Array) -> Array:
    scale = jnp.hypot(returns.mean, jnp.sqrt(returns.variance))
    return reward / jnp.where(scale > 0, scale, 1)


def _path(keys: tuple) -> str:
    return "/".join(["obs", *(jax.tree_util.keystr((key,), simple=True) for key in keys)])
