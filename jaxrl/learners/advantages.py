"""Advantages and value targets for a trajectory."""

from collections.abc import Callable
from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.apply import Apply
from jaxrl.core.errors import UsageError
from jaxrl.core.learner import Learner, TrainState
from jaxrl.core.network import Network
from jaxrl.core.objective import fill_padding
from jaxrl.core.summaries import Aux, masked_mean
from jaxrl.core.transition import Transition
from jaxrl.core.types import Float
from jaxrl.ops import gae


class Advantages(Learner):
    """Adds the extras `value`, `value_target` and `advantage` to a `[T, B]` trajectory, then runs a learner.

    The advantage is GAE (Schulman et al. 2016, eq. 16). The target is taken before it is standardized.

    Attributes:
        critic: `obs -> [B]`. With None the values are 0, so `lam=1` gives plain discounted returns.
        view: `apply, trajectory -> trajectory`, for a critic that reads something other than the raw
            observations, such as a torso's features.
    """

    critic: Network | None
    learner: Learner
    _: KW_ONLY
    gamma: Float = 0.99
    lam: Float = 0.95
    standardize: bool = True
    view: Callable[[Apply, Transition], Transition] | None = None

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        if len(batch.shape) != 2:
            raise UsageError(f"Advantages needs a trajectory with axes [T, B]; got the batch shape {batch.shape}.")
        zeros = jnp.zeros(batch.shape)
        return self.learner.init(train_state, batch.with_extras(value=zeros, value_target=zeros, advantage=zeros))

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        critic_key, key = jax.random.split(key)
        real = fill_padding(batch)
        value, next_value = self._values(Apply(train_state.params, train_state.state, critic_key), real)
        # A step that precedes padding bootstraps, as the last step of a rollout does.
        cut = real.truncated | ~jnp.roll(real.mask, -1, axis=0)
        advantage = gae(real.reward, value, next_value, real.terminated, cut, gamma=self.gamma, lam=self.lam)
        batch = batch.with_extras(value=value, value_target=value + advantage)
        if self.standardize:
            advantage -= masked_mean(advantage, batch.mask)
            advantage /= jnp.sqrt(masked_mean(advantage**2, batch.mask) + 1e-16)
        return self.learner.update(train_state, batch.with_extras(advantage=advantage), key)

    def _values(self, apply: Apply, batch: Transition) -> tuple[Array, Array]:
        if self.critic is None:
            return jnp.zeros(batch.shape), jnp.zeros(batch.shape)
        flat = (self.view(apply, batch) if self.view else batch).flatten()
        value, next_value = apply.frozen(self.critic, flat.obs), apply.frozen(self.critic, flat.next_obs)
        if value.shape != flat.shape:
            raise UsageError(f"Network {self.critic.name!r} returned shape {value.shape}; expected {flat.shape}.")
        return value.reshape(batch.shape), next_value.reshape(batch.shape)
