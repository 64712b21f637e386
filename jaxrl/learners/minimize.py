"""One optimizer step on an objective."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import KW_ONLY, field

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxrl.core import Aux, Learner, Network, Objective, Params, TrainState, Transition, parts, read_slot
from jaxrl.core.summaries import measured
from jaxrl.core.transition import spread_batch
from jaxrl.errors import UsageError, unknown
from jaxrl.learners.ensembles import memberwise
from jaxrl.learners.optimizers import adapted, evaluation_params, training_params
from jaxrl.objectives.checks import check_fields
from jaxrl.objectives.policy.kl import KL
from jaxrl.ops.norms import squared_norm
from jaxrl.settings.rules import Rule


class Minimize(Learner):
    """Takes one optimizer step on the networks that an objective trains.

    It reports the objective's metrics and `grad_norm/<network>`. A NaN among them is reported as infinity, since NaN
    means that a learner did not run.

    Any optax optimizer works, with these details. Those that need the loss, such as `lbfgs`, `polyak_sgd`, `momo`,
    `sophia`, `reduce_on_plateau` and `sam`, get it through the extra arguments `value`, `grad`, `value_fn`, `obj_fn`
    and `grad_fn`. The extra argument `step` is `train_state.step`. Your own optimizer must accept those that it does
    not use. `polyak_sgd` and `momo` assume a loss of at least 0, so give them a lower bound for a policy's loss. `sam`
    needs `opaque_mode=True`, and `dpsgd` is refused.

    With `lookahead` or a schedule-free optimizer, gradients are taken at the optimizer's training params. The train
    state holds its evaluation params, so the agent acts with those and saves them.

    An optimizer sees an ensemble as a tuple of its members. So `muon`, `lamb` and masked weight decay update each
    member as they would alone, and a global norm covers them all. It gets them stacked, which is quicker, if it has the
    attribute `elementwise = True`, or a method `for_ensembles(names)` as `SOAP` has.

    Attributes:
        objective: An objective, or `lambda step: objective` for a schedule over `train_state.step`.
        optimizer: An optax optimizer, which is given `{name: params}` for the trained networks.
        name: The optimizer state's slot. It defaults to the objective's name.
        frozen: Networks that get no gradient and stay as they are, though the objective would train them.
    """

    objective: Objective | Callable[[Array], Objective]
    optimizer: optax.GradientTransformation
    _: KW_ONLY
    name: str = ""
    frozen: tuple[str, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        check_fields(
            self,
            objective=Rule("an Objective, or a function from the step to one", callable),
            optimizer=Rule("an optax optimizer, such as optax.adam(3e-4)", lambda x: hasattr(x, "update")),
            frozen=Rule("a list of the names of networks", lambda x: isinstance(x, tuple | list)),
        )

    def declare(self, train_state: TrainState) -> TrainState:
        """A `KL`'s reference that has no params yet starts as a copy of the network that it was renamed from."""
        for reference in (x.reference for x in terms(self) if isinstance(x, KL)):
            if reference.name not in train_state.params and (source := reference.copy_of) in train_state.params:
                params, state = (
                    own | {reference.name: jax.tree.map(jnp.copy, own[source])} if source in own else own
                    for own in (train_state.params, train_state.state)
                )
                train_state = train_state.replace(params=params, state=state)
        return train_state

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        train_state = self.declare(train_state)
        objective = self._at(train_state)
        names = objective.trains(train_state.params, batch, train_state.state)
        if not names:
            raise UsageError(
                f"{objective.name} trains no network, because it never calls apply(network, ...). Use apply, and "
                "not apply.frozen, for the network that should learn."
            )
        for name in set(self.frozen) - train_state.params.keys():
            raise unknown("network to freeze", name, train_state.params)
        trained = {name: train_state.params[name] for name in names}
        slot = {"optimizer": self._adapted(objective, trained).init(trained), "trains": dict.fromkeys(names, ())}
        return train_state.with_new_slot(self.name or objective.name, slot)

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        objective = self._at(train_state)
        name = self.name or objective.name
        slot, batch = read_slot(train_state, name), spread_batch(batch)
        trained = training_params(slot["optimizer"], {x: train_state.params[x] for x in slot["trains"]})

        def loss(trained: Params) -> tuple[Array, Aux]:
            live = {x: own for x, own in trained.items() if x not in self.frozen}
            return objective(train_state.params | live, batch, key, train_state.state)

        (value, aux), grads = jax.value_and_grad(loss, has_aux=True)(trained)
        updates, optimizer_state = self._adapted(objective, trained).update(
            grads, slot["optimizer"], trained, step=train_state.step, value=value, value_fn=lambda x: loss(x)[0]
        )
        params = train_state.params | evaluation_params(optimizer_state, optax.apply_updates(trained, updates))
        metrics = aux.metrics | {
            f"grad_norm/{network}": jnp.sqrt(squared_norm(grad)) for network, grad in grads.items()
        }
        train_state = restored(train_state.replace(params=params, state=aux.state), train_state, self.frozen)
        train_state = train_state.with_slot(name, slot | {"optimizer": optimizer_state})
        return train_state, Aux(measured(metrics), aux.per_sample)

    def _adapted(self, objective: Objective, trained: Params) -> optax.GradientTransformationExtraArgs:
        members = {x.name: x.members for x in parts(objective) if isinstance(x, Network) and x.members}
        members = {name: count for name, count in members.items() if name in trained}
        if not members or getattr(self.optimizer, "elementwise", False):
            return adapted(self.optimizer)
        if for_ensembles := getattr(self.optimizer, "for_ensembles", None):
            return adapted(for_ensembles(members))
        return memberwise(adapted(self.optimizer), members)

    def _at(self, train_state: TrainState) -> Objective:
        if isinstance(self.objective, Objective):
            return self.objective
        objective = self.objective(jnp.asarray(train_state.step, float))
        if not isinstance(objective, Objective):
            raise UsageError(f"Minimize's schedule returned {type(objective).__name__}; return an Objective.")
        return objective


def terms(whole: Learner | Objective) -> Iterator[Objective]:
    """Every objective in it, in the order in which they are written. Those of a schedule are its first."""
    for part in parts(whole):
        if isinstance(part, Objective):
            yield part
        elif isinstance(part, Minimize) and not isinstance(part.objective, Objective):
            yield from terms(part.objective(jnp.zeros(())))


def td_errors(learner: Learner, aux: Aux) -> list[Array]:
    """Those that it reported for each sample: its own, then those of losses that fit values, then any others."""
    critics_first = sorted(terms(learner), key=lambda term: not term.fits_values)
    names = ["td_error", *(f"{term.name}/td_error" for term in critics_first)]
    return [aux.per_sample[name] for name in names if name in aux.per_sample]


def restored(after: TrainState, before: TrainState, names: Collection[str]) -> TrainState:
    """`after`, with the params and state that these names had `before`."""
    params, state = ({name: x for name, x in own.items() if name in names} for own in (before.params, before.state))
    return after.replace(params=after.params | params, state=after.state | state)
