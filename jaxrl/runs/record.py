"""One run's history, in memory and in its folder."""

import bisect
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import numpy as np

from jaxrl.core import Tree
from jaxrl.errors import NonFiniteError
from jaxrl.evaluation.evaluate import Evaluation, non_finite
from jaxrl.runs import logs
from jaxrl.runs.folder import EVALUATION, EVALUATIONS, METRICS, RunFolder, RunWriter
from jaxrl.runs.gaps import best_score
from jaxrl.runs.trackers.tracking import Tracking


def is_scored(evaluations: list[dict[str, Any]], steps: int) -> bool:
    """Whether a run's latest evaluation is of this step."""
    return bool(evaluations) and evaluations[-1]["step"] == steps


class Record:
    """Takes a run's reports, evaluations and checkpoints from `steps` on. It writes them if `folder` is a writer.

    Its trackers first get any of the folder's rows that they lack, and are finished when its `with` block ends.

    Attributes:
        about: What tells the run apart, for a sweep's callback.
        error: Why the run stopped early, if it did. Nothing is recorded after that.
        spoiled: Whether that error is in its state, which must then not be saved.
        other_rows: Given a step, how many rows of which other logs a checkpoint of that step rests on.
    """

    def __init__(
        self,
        folder: RunFolder | None,
        steps: int,
        tracking: Tracking | None = None,
        about: Mapping[str, Any] | None = None,
    ) -> None:
        self.writer = folder if isinstance(folder, RunWriter) else None
        self._tracking, self.about = tracking, dict(about or {})
        self.error: Exception | None = None
        self.spoiled = False
        self.other_rows: Callable[[int], dict[str, int]] = lambda steps: {}
        self.metrics: list[dict[str, Any]] = []
        self.evaluations: list[dict[str, Any]] = []
        if self.writer:
            self.writer.rewind(steps)
        if folder:
            self.metrics, self.evaluations = (
                [row for row in rows if row["step"] <= steps] for rows in (folder.metrics(), folder.evaluations())
            )
        self._best = best_score(self.writer) if self.writer else -np.inf
        for row in self.metrics:
            self._track(row["step"], row)
        for row in self.evaluations:
            self._track(row["step"], row, EVALUATION)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if self._tracking:
            self._tracking.finish(failed=bool(kind or self.error))

    def report(self, steps: int, metrics: dict[str, Any]) -> None:
        """Adds a row of metrics."""
        if self.writer:
            self.writer.log(steps, metrics)
        self.metrics.append({"step": steps} | metrics)
        self._track(steps, {name: logs.summary(x) for name, x in metrics.items()} if self._tracking else {})

    def evaluated(self, steps: int, evaluation: Evaluation, weights: Tree) -> None:
        """Adds an evaluation, and keeps the policy if it is the best so far."""
        if not self.is_clean(steps, weights[0]):
            return
        if quantity := non_finite(evaluation):
            self.error = NonFiniteError(f"the {quantity} of an evaluation", steps)
            return
        if self.writer:
            if evaluation.mean_return >= self._best:  # First, since a resume does not repeat a logged evaluation.
                self._best = evaluation.mean_return
                train_state = dict(zip(("params", "state", "step"), weights, strict=True))
                self.writer.save_best(steps, {"loop": {"train_state": train_state}}, {"mean_return": self._best})
            self.writer.log_evaluation(steps, evaluation.as_json())
        self.evaluations.append({"step": steps} | evaluation.as_json())
        self._track(steps, evaluation.as_json(), EVALUATION)

    def save(self, steps: int, snapshot: Tree) -> None:
        """Adds a checkpoint, which counts the logs' rows so that a resume can tell if any are lost."""
        if self.writer:
            own = {METRICS: self.metrics, EVALUATIONS: self.evaluations}
            rows = {name: bisect.bisect(x, steps, key=lambda row: row["step"]) for name, x in own.items()}
            self.writer.save(steps, snapshot, {"rows": rows | self.other_rows(steps)})

    def spoil(self, fault: Exception | None) -> None:
        """Ends the run at a fault in its state, if there is one."""
        if fault and not self.error:
            self.error, self.spoiled = fault, True

    def is_clean(self, steps: int, params: Tree) -> bool:
        """Whether the params are finite. No loss has read the latest update's yet, so nothing else would notice."""
        for name, own in params.items():
            if not all(np.isfinite(np.array(x, np.float32)).all() for x in jax.tree.leaves(own)):
                self.spoil(NonFiniteError(f"the params of {name!r}", steps))
        return self.error is None

    def note_divergence(self) -> None:
        """Writes it in the folder, if that is why the run stopped."""
        if self.writer and isinstance(self.error, NonFiniteError):
            self.writer.mark_diverged(str(self.error))

    def _track(self, steps: int, values: Mapping[str, Any], prefix: str = "") -> None:
        if self._tracking:
            self._tracking.send(logs.strict_row(steps, values), prefix)
