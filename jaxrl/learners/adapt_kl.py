"""The rule that tunes a KL penalty's coefficient."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array

from jaxrl.core import Aux, Float, Learner, Objective, Scalar, TrainState, Transition
from jaxrl.errors import UsageError
from jaxrl.learners.minimize import terms
from jaxrl.objectives.checks import FRACTION, OBJECTIVE, POSITIVE, check_fields
from jaxrl.settings.rules import Rule


class AdaptKL(Learner):
    """Measures the KL after an update and rescales `beta` (Schulman et al. 2017, sec. 4; Hafner et al. 2017).

    `beta` is multiplied by `factor` if the KL exceeds `target_kl * (1 + tolerance)`, and divided by it if the KL is
    under `target_kl * (1 - tolerance)`. It stays within 1e-4 to 1e4, so that it can come back in a few updates.

    Attributes:
        penalty: An objective with one term that reports `kl`, such as `KLPenalty`.
    """

    beta: Scalar
    penalty: Objective
    _: KW_ONLY
    target_kl: Float = 0.01
    tolerance: Float = 0.3
    factor: Float = 1.5

    def __post_init__(self) -> None:
        beta = Rule("a positive Scalar", lambda x: isinstance(x, Scalar) and getattr(x.fn, "positive", False))
        check_fields(self, beta=beta, penalty=OBJECTIVE, target_kl=POSITIVE, tolerance=FRACTION, factor=POSITIVE)

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        metrics = self.penalty(train_state.params, batch, key, train_state.state)[1].metrics
        names = metrics.keys() & {f"{term.name}/kl" for term in terms(self.penalty)}
        if len(names) != 1:
            got = sorted(names or metrics)
            raise UsageError(f"AdaptKL needs a penalty with one term that reports 'kl', such as KLPenalty; got {got}.")
        kl = metrics[names.pop()]
        excess = kl - self.target_kl
        direction = jnp.sign(excess) * (jnp.abs(excess) > self.tolerance * self.target_kl)
        beta = jnp.clip(self.beta(train_state.params) * self.factor**direction, 1e-4, 1e4)
        params = train_state.params | Scalar(self.beta.name, beta).init()
        return train_state.replace(params=params), Aux({"adapt_kl/kl": kl, "adapt_kl/beta": beta})
