"""A natural-gradient step that keeps the policy near where it was."""

from dataclasses import KW_ONLY
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Apply, Aux, Float, Learner, Network, Objective, TrainState, Transition, Tree, fill_padding, parts
from jaxrl.core.summaries import measured
from jaxrl.distributions.foreign import standard
from jaxrl.errors import UsageError
from jaxrl.objectives.checks import COUNT, NON_NEGATIVE, OBJECTIVE, check_fields
from jaxrl.objectives.encode import Encode
from jaxrl.ops import trust_region_step


class TrustRegion(Learner):
    """Minimizes an objective over one policy, subject to `mean KL(old || new) <= max_kl` (Schulman et al. 2015).

    The KL is that of the policy on the inputs that the objective gives it. Under an `Encode` that trains its torso,
    the step and the bound cover the torso too. If the line search finds no acceptable step, the params stay and
    `trust_region/accepted` is 0.
    """

    policy: Network
    objective: Objective
    _: KW_ONLY
    max_kl: Float = 0.01
    damping: Float = 0.1
    iterations: int = 10
    tries: int = 10

    def __post_init__(self) -> None:
        check_fields(
            self, objective=OBJECTIVE, max_kl=NON_NEGATIVE, damping=NON_NEGATIVE, iterations=COUNT, tries=COUNT
        )

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        stepped = {self.policy.name, *_torsos(self.objective, self.policy)}
        for name in self.objective.trains(train_state.params, batch, train_state.state):
            if name not in stepped and jax.tree.leaves(train_state.params[name]):
                raise UsageError(
                    f"TrustRegion steps only the policy, but its objective would also train {name!r}. Move that term "
                    "to another loss, or read the network with apply.frozen."
                )
        return train_state

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        state, filled = train_state.state, fill_padding(batch)
        flat, names = filled.flatten(), [self.policy.name, *_torsos(self.objective, self.policy)]

        def gain(params: Tree) -> Array:
            return -self.objective(train_state.params | params, batch, key, state)[0]

        def distribution(params: Tree) -> Any:
            apply = Apply(train_state.params | params, state, key)
            self.objective.evaluate(apply, filled, key)
            inputs = apply.inputs.get(self.policy.name, (flat.obs,))
            return standard(self.policy.over(batch.shape)(apply.params, *inputs, state=state, key=key))

        params, report = trust_region_step(
            gain,
            distribution,
            {name: train_state.params[name] for name in names},
            max_kl=self.max_kl,
            damping=self.damping,
            iterations=self.iterations,
            tries=self.tries,
            mask=flat.mask,
        )
        _, aux = self.objective(train_state.params, batch, key, state)
        metrics = measured(aux.metrics) | {f"trust_region/{what}": jnp.asarray(x, float) for what, x in report.items()}
        return train_state.replace(params=train_state.params | params, state=aux.state), Aux(metrics)


def _torsos(objective: Objective, policy: Network) -> list[str]:
    """The torsos that the objective trains on its way to the policy."""
    encoders = [x for x in parts(objective) if isinstance(x, Encode) and x.train]
    return [x.torso.name for x in encoders if any(isinstance(y, Network) and y.name == policy.name for y in parts(x))]
