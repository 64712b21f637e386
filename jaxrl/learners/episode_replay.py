"""Replay of sequences, and of recorded data that stays."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array

from jaxrl.core import Float, TrainState, View
from jaxrl.learners.replay import Replay
from jaxrl.learners.stores import EpisodeStore
from jaxrl.objectives.checks import FRACTION, check_fields
from jaxrl.settings.rules import Rule
from jaxrl.views.hindsight import Hindsight


class EpisodeReplay(Replay):
    """A `Replay` of `[T, B]` trajectories in an `EpisodeRing`. An episode takes one row more than it has steps.

    Its learner is given `[batch_size]` transitions, or with a `length`, `[before + length, batch_size]` windows. A
    window lies within one episode, and is masked where it would leave it. It starts at any step, but at an episode's
    first `length` times as often, since no earlier window reaches that one.

    Attributes:
        length: The steps in a window. No view reads past its end.
        before: How many of the steps that led to a window come with it, as a burn-in needs.
        hindsight: A view that comes first, and changes the goals of what is read.
        data_fraction: The share of each batch that is drawn from `train`'s `data`, which is then never overwritten.
            That share is drawn without priorities.
    """

    _: KW_ONLY
    length: int | None = None
    before: int = 0
    hindsight: Hindsight | None = None
    data_fraction: Float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_fields(
            self,
            length=Rule("None or an integer of at least 1", kind=int, low=1, optional=True),
            before=Rule(
                "an integer of at least 0, and 0 without a length",
                lambda x: bool(self.length or not x),
                kind=int,
                low=0,
            ),
            hindsight=Rule("a Hindsight or None", kind=Hindsight, optional=True),
            data_fraction=FRACTION,
        )

    @property
    def path(self) -> list[View]:
        return [*([self.hindsight] if self.hindsight else []), *super().path]

    @property
    def store(self) -> EpisodeStore:
        return EpisodeStore(self.capacity, first=self.length or 1, data_fraction=self.data_fraction)

    @property
    def window(self) -> tuple[int, int | None]:
        return self.before, self.length

    def with_room_for(self, train_state: TrainState, rows: Array) -> TrainState:
        """A new train state whose ring sets aside a lane of `rows[i]` for each column of the data."""
        slot = train_state.slots[self.name]
        rest = jnp.full_like(rows, (self.capacity - jnp.sum(rows)) // len(rows))
        return train_state.with_slot(self.name, slot | {"ring": slot["ring"].divided(jnp.concatenate([rest, rows]))})
