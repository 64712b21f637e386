"""Reads a batch through views in turn."""

from collections.abc import Callable, Sequence

import jax
from jax import Array

from jaxrl.core import Apply, Metrics, TrainState, Transition, View, ViewLike
from jaxrl.errors import UsageError
from jaxrl.settings.rules import Rule
from jaxrl.text.reprs import brief

VIEWS = Rule(
    "a list of views, each a View or a function of apply, batch and key",
    lambda xs: isinstance(xs, tuple | list) and all(map(callable, xs)),
)


class _Function(View):
    function: Callable[[Apply, Transition, Array], Transition]

    def __call__(self, apply: Apply, batch: Transition, key: Array) -> Transition:
        return self.function(apply, batch, key)

    def __repr__(self) -> str:
        return brief(self.function)


def as_views(views: Sequence[ViewLike]) -> list[View]:
    return [view if isinstance(view, View) else _Function(view) for view in views]


def reads_windows(view: View) -> bool:
    """Whether it needs the steps around each one."""
    return bool(view.before or view.after or view.reads_future)


def read_through(
    views: Sequence[View], train_state: TrainState, batch: Transition, key: Array, *, first: bool = False
) -> tuple[TrainState, Transition, Metrics]:
    """The `first` time, each view is only initialized, on the shapes that those before it give."""
    report: Metrics = {}
    for index, view in enumerate(views):
        if first:
            train_state = view.init(train_state, batch)
            batch = view.example(train_state, batch)
        else:
            train_state, batch, metrics = view.read(train_state, batch, jax.random.fold_in(key, index))
            report |= metrics
        if not isinstance(batch, Transition):
            raise UsageError(f"The view {view!r} returned a {type(batch).__name__}. Return batch.replace(...).")
    return train_state, batch, report
