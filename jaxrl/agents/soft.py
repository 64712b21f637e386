"""What the recipes that maximize entropy share: n-step windows whose inner steps earn theirs."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.agents.assemble import off_policy
from jaxrl.agents.networks import Networks
from jaxrl.agents.settings import OffPolicySettings
from jaxrl.core.agent import Actor, Agent
from jaxrl.core.apply import Apply
from jaxrl.core.keywords import setting
from jaxrl.core.learner import Learner, TrainState
from jaxrl.core.spaces import Spaces
from jaxrl.core.transition import Transition
from jaxrl.core.types import Float
from jaxrl.learners import Rewrite
from jaxrl.networks.heads import categoricals


class SoftSettings(OffPolicySettings):
    """What recipes with soft values take."""

    window_entropy: bool = setting(
        default=True, unrecorded=False, help="Pay the entropy of every step of an n_step window, not only the last."
    )


def soft_off_policy(
    s: SoftSettings,
    n: Networks,
    actor: Actor,
    learner: Learner,
    entropy: Callable[[Apply, Transition, Array], Array],
    **options: Any,
) -> Agent:
    """`off_policy`, storing the policy's `entropy(apply, batch, key)`, `[B]`, with each step for `NStep` to sum.

    It is measured once, when the step is taken. So it belongs to the policy that earned the window's rewards, and
    an update runs no network for it. Steps of the warm-up, and recorded ones, count as a uniform policy's.
    """

    def measured(train_state: TrainState, batch: Transition) -> dict[str, Array]:
        networks_key, key = jax.random.split(jax.random.fold_in(jax.random.key(0), train_state.step))
        apply = Apply(train_state.params, train_state.state, networks_key)
        own = entropy(apply, n.view(apply, batch).flatten(), key)
        acted = jnp.where(train_state.step <= s.warmup, _uniform_entropy(n.spaces, batch.flatten()), own)
        return {"entropy": acted.reshape(batch.shape)}

    def unpaid(_: TrainState, batch: Transition) -> Transition:
        return batch.with_extras(window_entropy=jnp.zeros(batch.shape))

    if s.n_step == 1:
        return off_policy(s, n, actor, learner, **options)
    if not s.window_entropy:
        return off_policy(s, n, actor, Rewrite(unpaid, learner), **options)
    return off_policy(s, n, actor, learner, extras=measured, **options)


def _uniform_entropy(spaces: Spaces, batch: Transition) -> Float:
    if spaces.discrete:
        return categoricals(spaces, jnp.zeros((*batch.shape, *spaces.choices)), batch.obs).entropy()
    return spaces.action_size * math.log(2)
