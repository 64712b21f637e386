"""What the harness for returns trains."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

from benchmarks.case import Case


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Arm(Case):
    """An agent that is trained on a task and then scored, once for each seed.

    Attributes:
        seconds: Ends a run, as `steps` does.
        mark: The greedy return that ends a run.
        every: The steps between looks at the clock, the mark and the returns. Without it, a run has no curve.
        looks: The greedy episodes that are played at each look. With none, the curve is of the training episodes.
        data: The name of a function in `benchmarks.returns.data`.
        scores: The names of functions in `benchmarks.returns.scores`, which give the figures.
        episodes: How many they play.
        scored_on: Another `task` or `env` for them.
        trial: `module:name` of a function `arm, seed -> figures`, for training that needs no agent.
        shown: What a table shows beside the figures, such as a published return.
    """

    seconds: float | None = None
    mark: float | None = None
    every: int | None = None
    looks: int = 0
    data: str | None = None
    scores: Sequence[str] = ("greedy",)
    episodes: int = 100
    scored_on: dict[str, Any] = dataclasses.field(default_factory=dict)
    trial: str | None = None
    seeds: Sequence[int] = dataclasses.field(default=(0, 1, 2), compare=False)
    shown: dict[str, Any] = dataclasses.field(default_factory=dict, compare=False)

    def repeats(self) -> Sequence[int]:
        return self.seeds

    def scaled(self, scale: float) -> Self:
        budgets = {name: getattr(self, name) for name in ("steps", "seconds", "every")}
        return self.replace(**{name: math.ceil(x * scale) for name, x in budgets.items() if x})


NOTHING = Arm("zero actions", "", "", keywords={"zero": True}, episodes=20, seeds=[0])
"""The baseline of a table, once it is given a task."""
