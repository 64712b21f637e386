"""The loss of quantile-regression DQN."""

from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Apply, Float, Metrics, Objective, Transition
from jaxrl.objectives.checks import FRACTION, POSITIVE, Critics, check_fields
from jaxrl.objectives.critics import q_values, quantile_values, taken_values
from jaxrl.objectives.value.bootstrap import bootstrap, td_errors
from jaxrl.ops.td import quantile_loss


class QuantileQLearning(Objective):
    """Quantile regression of each critic on `r + d z`, for the target's quantiles `z` at `(s', a*)`.

    Dabney et al. 2018, Alg. 1, averaged over pairs of quantiles. The quantiles of several targets are pooled. It
    trains the critic only, and reports `td_error`, `q` and `target` for the means.

    Attributes:
        critic: `obs -> Quantiles` with values `[B, A, N]`. Give illegal actions a value such as -1e30.
        target: The critics to bootstrap from.
        gamma: The discount.
        double: `a*` maximizes the critic's mean, not the target's. Of an ensemble, the lowest mean counts.
        huber: The error up to which the loss is quadratic; the paper has 1. With None, the minimum is at the true
            quantiles.
    """

    fits_values = True

    critic: Critics
    target: Critics
    _: KW_ONLY
    gamma: Float = 0.99
    double: bool = True
    huber: Float | None = None

    def __post_init__(self) -> None:
        check_fields(self, gamma=FRACTION, huber=POSITIVE)

    def per_sample(self, apply: Apply, batch: Transition, key: Array) -> tuple[Array, Metrics]:
        quantiles = taken_values(quantile_values(apply, self.critic, batch.obs), batch.action)
        future = jax.lax.stop_gradient(quantile_values(apply.frozen, self.target, batch.next_obs))
        chooser = q_values(apply.frozen, self.critic if self.double else self.target, batch.next_obs)
        best = taken_values(future, jnp.argmax(jnp.min(chooser, axis=0), axis=-1))
        target = bootstrap(batch, self.gamma, jnp.concatenate(best, axis=-1))
        _, report = td_errors(jnp.mean(quantiles, axis=-1), jnp.mean(target, axis=-1))
        loss = quantile_loss(quantiles, target[None], huber=0.0 if self.huber is None else self.huber)
        return jnp.sum(loss, axis=0), report
