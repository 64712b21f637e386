"""Running moments of fresh experience, kept in `train_state.state` so that acting can read them."""

from collections.abc import Callable
from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.learner import Learner, TrainState, read_slot
from jaxrl.core.summaries import Aux
from jaxrl.core.transition import Transition
from jaxrl.core.types import Float, Tree
from jaxrl.learners.checks import require_trajectory
from jaxrl.objectives.checks import FRACTION, FUNCTION, check_fields
from jaxrl.ops.moments import Moments, running_returns


class Track(Learner):
    """Keeps `state[name]`: a `Moments` for each leaf of `quantity(batch)`.

    Chain it after an on-policy learner, so that learning sees the statistics that acting used.

    Attributes:
        pooled: Keep one mean and variance for all of a leaf's entries, as suits pixels.
    """

    quantity: Callable[[Transition], Tree]
    _: KW_ONLY
    name: str
    pooled: bool = False

    def __post_init__(self) -> None:
        check_fields(self, quantity=FUNCTION)

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        rank = len(batch.shape)
        moments = jax.tree.map(lambda x: Moments.empty(() if self.pooled else x.shape[rank:]), self.quantity(batch))
        return train_state.replace(state=train_state.state | {self.name: moments})

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        moments = jax.tree.map(lambda x, m: m.add(x, batch.mask), self.quantity(batch), train_state.state[self.name])
        return train_state.replace(state=train_state.state | {self.name: moments}), Aux()


class TrackReturns(Learner):
    """Keeps `state[name]`: the `Moments` of `R_t = gamma * R_{t-1} + r_t` along `[T, B]` trajectories."""

    _: KW_ONLY
    gamma: Float = 0.99
    name: str = "returns"

    def __post_init__(self) -> None:
        check_fields(self, gamma=FRACTION)

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        require_trajectory(self, batch)
        train_state = train_state.replace(state=train_state.state | {self.name: Moments.empty()})
        return train_state.with_new_slot(self.name, jnp.zeros(batch.shape[1]))

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        returns, carried = running_returns(batch.reward, batch.ended, read_slot(train_state, self.name), self.gamma)
        state = train_state.state | {self.name: train_state.state[self.name].add(returns, batch.mask)}
        return train_state.replace(state=state).with_slot(self.name, carried), Aux()
