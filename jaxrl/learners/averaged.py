"""Running averages of the params, which a trained policy then acts with."""

from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Aux, Float, Learner, Network, Params, State, TrainState, Transition, parts, read_slot
from jaxrl.errors import UsageError, unknown
from jaxrl.learners.checks import LEARNER
from jaxrl.objectives.checks import FRACTION, check_fields
from jaxrl.settings.rules import Rule

AVERAGES = "averages"
"""The entry of `state` that has the averaged params by their networks' names, and the slot that counts the updates."""
_NETWORKS = Rule(
    "a list of one or more Networks",
    lambda xs: bool(xs) and all(isinstance(x, Network) for x in xs),
    kind=(tuple, list),
)


class Averaged(Learner):
    """Runs a learner unchanged, and keeps a running average of some networks' params for the trained policy.

    Each update leaves noise in the params, which an average removes. With `t` updates done, the average moves by
    `1 / (1 + share * t)` of the way to the params, as in Shamir and Zhang (2013). So it reaches further back as the run
    goes on, and one `share` suits a run of any length. It takes in the params as an update begins, so it includes what
    a learner that is chained after this one did to them, and it lacks the last update.

    Evaluations, `run.policy`, its exports, `run.values` and `init` all use the average. Training and exploration use
    the latest params, which are `run.state.params`. In your own loop, the average is `train_state.state["averages"]`.
    Network state, such as BatchNorm's, is not averaged.

    Attributes:
        learner: The agent's whole learner.
        networks: The networks to average.
        share: Roughly the mean age of the params in the average, as a share of the run so far. With 1, every update
            weighs the same.

    Examples:
        >>> class Count(rl.Learner):
        ...     def update(self, train_state, batch, key):
        ...         return train_state.replace(params={"x": train_state.params["x"] + 1}), rl.Aux()
        >>> learner = rl.Averaged(Count(), [rl.Scalar("x", 1.0)], share=1)
        >>> train_state = learner.init(rl.TrainState({"x": jnp.zeros(())}), None)
        >>> for _ in range(3):
        ...     train_state, _ = learner.update(train_state, None, jax.random.key(0))
        >>> print(train_state.params["x"], train_state.state["averages"]["x"])
        3.0 1.0
    """

    learner: Learner
    networks: tuple[Network, ...]
    _: KW_ONLY
    share: Float = 0.01

    def __post_init__(self) -> None:
        check_fields(self, learner=LEARNER, networks=_NETWORKS, share=FRACTION)
        if any(isinstance(x, Averaged) for x in parts(self.learner)):
            raise UsageError(
                "This learner keeps an average already. Give its recipe averaging=0, or leave it as it is."
            )

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        # As a float, the count stops at 2**24, before the average's steps become too small for float32.
        train_state = self.learner.init(train_state, batch).with_new_slot(AVERAGES, jnp.zeros((), jnp.float32))
        for name in {x.name for x in self.networks} - train_state.params.keys():
            raise unknown("network to average", name, train_state.params)
        copies = jax.tree.map(jnp.copy, self._own(train_state))  # One buffer cannot be donated twice.
        return train_state.replace(state=train_state.state | {AVERAGES: copies})

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        count, state = read_slot(train_state, AVERAGES), dict(train_state.state)

        def moved(mean: Array, x: Array) -> Array:
            return (mean + (x - mean) / (1 + self.share * count)).astype(x.dtype)

        averages = jax.tree.map(moved, state.pop(AVERAGES), self._own(train_state))
        train_state, aux = self.learner.update(train_state.replace(state=state), batch, key)
        return train_state.replace(state=train_state.state | {AVERAGES: averages}).with_slot(AVERAGES, count + 1), aux

    def _own(self, train_state: TrainState) -> Params:
        return {x.name: train_state.params[x.name] for x in self.networks}


def for_policy(params: Params, state: State) -> tuple[Params, State]:
    """The params and state of a trained policy: any averages are moved from the state into their networks' places."""
    if AVERAGES not in state:
        return params, state
    return params | state[AVERAGES], {name: x for name, x in state.items() if name != AVERAGES}
