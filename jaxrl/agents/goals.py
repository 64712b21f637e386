"""How a manager's goals reach the worker, and what each level learns from them."""

from collections.abc import Callable
from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.actors import Act, Wrapper
from jaxrl.core.agent import select_rows
from jaxrl.core.apply import Apply
from jaxrl.core.learner import TrainState
from jaxrl.core.transition import Transition
from jaxrl.core.types import Float, Tree
from jaxrl.networks.feudal import GOAL, STATE
from jaxrl.ops.goals import intrinsic_reward, pool_goals, unit


class Managed(Wrapper):
    """Shows a worker the sum of the last `window` goals in place of the newest one.

    It carries those `goals` and the `states` they were set in, oldest first, and records both, with `random_goal`.

    Attributes:
        exploration: The probability that a Gaussian direction replaces the manager's goal.
    """

    _: KW_ONLY
    window: int
    width: int
    exploration: Float

    def initial_carry(self, n: int) -> Tree:
        past = {name: jnp.zeros((n, self.window, self.width)) for name in ("states", "goals")}
        return past | {"actor": self.actor.initial_carry(n)}

    def act(self, apply: Apply, step: Array, obs: Tree, carry: Tree, key: Array, *, greedy: bool) -> Act:
        coin_key, goal_key, key = jax.random.split(key, 3)
        random = jax.random.uniform(coin_key, obs[GOAL].shape[:1]) < (0.0 if greedy else self.exploration)
        goal = select_rows(random, unit(jax.random.normal(goal_key, obs[GOAL].shape)), obs[GOAL])
        newest = {"states": obs[STATE], "goals": goal}
        past = {name: jnp.concatenate([carry[name][:, 1:], x[:, None]], 1) for name, x in newest.items()}
        obs = obs | {GOAL: pool_goals(past["goals"])}
        action, inner, extras = self.actor.act(apply, step, obs, carry["actor"], key, greedy=greedy)
        return action, past | {"actor": inner}, extras | past | {"random_goal": random}


def with_pooled_goals(batch: Transition) -> Transition:
    """An encoded batch as the worker saw it. The recorded goals are used, since some were random."""
    return batch.replace(obs=batch.obs | {GOAL: pool_goals(batch.extra("goals"))})


def with_displacement(batch: Transition) -> Transition:
    """An encoded `[T, B]` trajectory with `s_{t+c} - s_t` as the extra `displacement`.

    It masks random goals, and steps whose episode or rollout ends before `s_{t+c}`.
    """
    length, window = batch.shape[0], batch.extra("goals").shape[2]
    last = jnp.arange(length) + window - 1  # The step that arrives in s_{t+c}.
    breaks = batch.ended | ~batch.mask
    episode = jnp.cumsum(breaks, 0) - breaks
    reached = (last < length)[:, None] & (episode[last] == episode) & batch.mask[last]
    mask = batch.mask & reached & ~batch.extra("random_goal")
    return batch.with_extras(displacement=batch.next_obs[STATE][last] - batch.obs[STATE], mask=mask)


def with_intrinsic_reward(
    view: Callable[[Apply, Transition], Transition], weight: Float, train_state: TrainState, batch: Transition
) -> Transition:
    """`batch` with the worker's reward, `r + weight * r_I`. `view` encodes it."""
    arrival = view(Apply(train_state.params, train_state.state, jax.random.key(0)), batch).next_obs[STATE]
    bonus = intrinsic_reward(arrival, batch.extra("states"), batch.extra("goals"))
    return batch.replace(reward=batch.reward + weight * bonus)
