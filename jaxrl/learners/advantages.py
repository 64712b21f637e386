"""Advantages and value targets for a trajectory."""

from collections.abc import Callable
from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Apply, Aux, Float, Learner, Network, TrainState, Transition, fill_padding, masked_mean
from jaxrl.learners.checks import LEARNER, require_trajectory
from jaxrl.objectives.checks import FRACTION, NON_NEGATIVE, check_fields, sample_extra
from jaxrl.objectives.critics import state_values
from jaxrl.ops import gae
from jaxrl.settings.rules import Rule

_ROWS = 2**14
"""The critic is given about this many steps at a time. A whole rollout's activations would outweigh a minibatch's."""


class Advantages(Learner):
    """Adds the extras `value`, `value_target` and `advantage` to a `[T, B]` trajectory, then runs a learner.

    The advantage is GAE (Schulman et al. 2016, eq. 16). The target is taken before it is standardized.

    Attributes:
        critic: `obs -> [B]`; an ensemble is averaged. With None the values are 0, so `lam=1` gives plain
            discounted returns.
        min_std: Standardized advantages are divided by no less than this, in the units of the rewards. Once a task is
            solved, advantages are only the critic's noise, and scaling that up to size 1 would undo the policy.
        view: `apply, trajectory -> trajectory`, for a critic that reads something other than the raw
            observations, such as a torso's features.
        reward: The name of an extra, such as a signal, to take in place of the reward.
        prefix: Is put before the names of the three extras, so that one `Advantages` can wrap another.
    """

    critic: Network | None
    learner: Learner
    _: KW_ONLY
    gamma: Float = 0.99
    lam: Float = 0.95
    standardize: bool = True
    min_std: Float = 0.0
    view: Callable[[Apply, Transition], Transition] | None = None
    reward: str | None = None
    prefix: str = ""

    def __post_init__(self) -> None:
        critic = Rule("a Network or None", lambda x: isinstance(x, Network | None))
        check_fields(self, critic=critic, learner=LEARNER, gamma=FRACTION, lam=FRACTION, min_std=NON_NEGATIVE)
        name = Rule("the name of an extra, or None", lambda x: isinstance(x, str | None))
        check_fields(self, reward=name, prefix=Rule("text", kind=str))

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        require_trajectory(self, batch)
        zeros = jnp.zeros(batch.shape)
        return self.learner.init(train_state, self._with(batch, value=zeros, value_target=zeros, advantage=zeros))

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        critic_key, key = jax.random.split(key)
        apply, real = Apply(train_state.params, train_state.state, critic_key), fill_padding(batch)
        real = self.view(apply, real) if self.view else real
        real = real if self.reward is None else real.replace(reward=sample_extra(real, self.reward))
        value, next_value = self._values(apply, real)
        # A step that precedes padding bootstraps, as the last step of a rollout does.
        cut = real.truncated | ~jnp.roll(real.mask, -1, axis=0)
        value_target, advantage = self._estimate(apply, real, value, next_value, cut)
        batch = self._with(batch, value=value, value_target=value_target)
        if self.standardize:
            # Subtracting one of them first makes constant advantages exactly 0. A mean would leave its rounding error.
            advantage -= jnp.max(jnp.where(batch.mask, advantage, jnp.min(advantage)))
            advantage -= masked_mean(advantage, batch.mask)
            advantage /= jnp.maximum(jnp.sqrt(masked_mean(advantage**2, batch.mask) + 1e-16), self.min_std)
        return self.learner.update(train_state, self._with(batch, advantage=advantage), key)

    def _with(self, batch: Transition, **extras: Array) -> Transition:
        return batch.with_extras(**{self.prefix + name: x for name, x in extras.items()})

    def _estimate(
        self, apply: Apply, batch: Transition, value: Array, next_value: Array, cut: Array
    ) -> tuple[Array, Array]:
        advantage = gae(batch.reward, value, next_value, batch.terminated, cut, gamma=self.gamma, lam=self.lam)
        return value + advantage, advantage

    def _values(self, apply: Apply, batch: Transition) -> tuple[Array, Array]:
        if (critic := self.critic) is None:
            return jnp.zeros(batch.shape), jnp.zeros(batch.shape)

        def values(apply: Apply, steps: Transition) -> list[Array]:
            flat = steps.flatten()
            return [state_values(apply.frozen, critic, obs).mean(0) for obs in (flat.obs, flat.next_obs)]

        horizon, width = batch.shape
        span = max(n for n in range(1, max(_ROWS // width, 1) + 1) if horizon % n == 0)
        if span == horizon:
            value, next_value = values(apply, batch)
        else:
            blocks = jax.tree.map(lambda x: x.reshape(-1, span, *x.shape[1:]), batch)
            value, next_value = jax.lax.map(
                lambda x: values(apply.at(x[0]), x[1]), (jnp.arange(horizon // span), blocks)
            )
        return value.reshape(batch.shape), next_value.reshape(batch.shape)
