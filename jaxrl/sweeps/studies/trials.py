"""The runs of a study: what a point scores, and whether a failure is the point's own."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from jaxrl.core import Agent
from jaxrl.errors import NonFiniteError, UsageError
from jaxrl.training.run import Run

logger = logging.getLogger("jaxrl")

Point = dict[str, Any]
_T = TypeVar("_T")
_DIED, _MOST_DEATHS = "the process died", 3
_TRIALS_BEFORE_PRUNING = 4


class Dropped(Exception):
    """The point has no score. The message says why."""


class Trials:
    """Trains points on behalf of an Optuna study, which remembers the attempts that failed.

    Args:
        study: From `open_study`.
        build: Gives the agent for a point's keywords.
        train: `agent, seed=, callback= -> run`, which evaluates a few times and at its end.
        start: The starting settings.
        seeds: Those of each trial.
    """

    def __init__(
        self,
        study: Any,
        build: Callable[..., Agent],
        train: Callable[..., Run],
        start: Mapping[str, Any],
        seeds: Sequence[int],
    ) -> None:
        self.study, self.start, self._build, self._train, self._seeds = study, start, build, train, seeds

    def score(self, trial: Any, point: Point) -> float | None:
        """The mean of the seeds' last evaluations, or None if that mean fell behind the other trials' on the way."""
        finals: list[float] = []
        reports: list[float] = []
        others = [x.intermediate_values for x in self._complete()]

        def watch(report: dict[str, Any]) -> bool:
            if "eval_return" in report:
                reports.append(float(np.mean([*finals, report["eval_return"]])))
            return is_behind(reports, others)

        def run(agent: Agent) -> float | None:
            for seed in self._seeds:
                finals.append(self._train(agent, seed=seed, callback=watch).evaluations[-1]["mean_return"])
                if is_behind(reports, others):
                    return None
            return float(np.mean(finals))

        score = self._attempt(f"trial {json.dumps(point, sort_keys=True)}", point, run)
        for index, value in enumerate(reports):
            trial.report(value, index)
        return score

    def checked(self, point: Point, seed: int) -> float:
        """The last evaluation of a point on another seed, or NaN. The study remembers it."""
        if (key := f"check {json.dumps(point, sort_keys=True)} seed {seed}") not in self.study.user_attrs:
            try:
                run = self._attempt(key, point, lambda agent: self._train(agent, seed=seed))
                self.study.set_user_attr(key, run.evaluations[-1]["mean_return"])
            except Dropped as reason:
                logger.warning("The check on seed %d has no score: %s", seed, reason)
                self.study.set_user_attr(key, None)
        return np.nan if (score := self.study.user_attrs[key]) is None else score

    def _attempt(self, name: str, point: Point, run: Callable[[Agent], _T]) -> _T:
        """`run(agent)`. A failure that may not be this point's is raised as itself, and a resume tries again."""
        try:
            agent = self._build(**point)
        except UsageError as error:
            raise Dropped(error) from error
        before = self.study.user_attrs.get(key := f"attempts at {name}", [])
        if before.count(_DIED) >= _MOST_DEATHS:
            raise Dropped(f"{_DIED} in it {_MOST_DEATHS} times")
        self.study.set_user_attr(key, [*before, _DIED])  # Beforehand, since a simulator may take the process with it.
        try:
            return run(agent)
        except KeyboardInterrupt:
            self.study.set_user_attr(key, before)
            raise
        except NonFiniteError as error:
            raise Dropped(error) from error
        except Exception as error:
            kind, refused = type(error).__name__, isinstance(error, UsageError)
            self.study.set_user_attr(key, [*before, kind])
            is_bad_input = refused and point.items() <= self.start.items()
            if not (self._best_still_trains() if self._complete() else kind in before and not is_bad_input):
                raise
            if not refused:
                logger.warning("A run raised an exception.", exc_info=error)
            raise Dropped(error if refused else f"{kind}: {error}") from error

    def _best_still_trains(self) -> bool:
        """Whether a run that once worked gets to its first report. If not, every point would be dropped in turn."""
        try:
            agent = self._build(**self.study.best_trial.user_attrs["point"])
            self._train(agent, seed=self._seeds[0], callback=lambda report: True)
        except Exception:
            return False
        return True

    def _complete(self) -> list[Any]:
        return [trial for trial in self.study.get_trials(False) if trial.state.name == "COMPLETE"]


def is_behind(reports: Sequence[float], others: Sequence[Mapping[int, float]]) -> bool:
    """Whether the latest report is below the others' median at that point. Optuna's pruners look at the best one."""
    latest = len(reports) - 1
    rivals = [other[latest] for other in others if latest in other]
    return latest > 0 and len(rivals) >= _TRIALS_BEFORE_PRUNING and bool(reports[-1] < np.median(rivals))
