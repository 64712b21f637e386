"""An Optuna study over a recipe's keywords, kept in a folder."""

import contextlib
import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.core.agent import Agent
from jaxrl.core.errors import NonFiniteError, UsageError, missing_extra
from jaxrl.storage import manifest
from jaxrl.storage.folder import is_ours_before, locked
from jaxrl.training.run import Run
from jaxrl.training.search import Space, as_parameters, suggested

logger = logging.getLogger("jaxrl")

JOURNAL = "study.jsonl"

Train = Callable[..., Run]
"""`agent, seed=, callback= -> run`, which evaluates a few times and at its end."""


@contextlib.contextmanager
def open_study(folder: Path, setup: dict[str, Any]) -> Iterator[Any]:
    """Starts a study in a new or empty folder, or reopens one that began with the same `setup`."""
    try:
        import optuna
        from optuna.storages.journal import JournalFileBackend, JournalStorage
    except ImportError as error:
        raise missing_extra("Tuning", "tune") from error

    others = folder.is_file() or not all(is_ours_before(JOURNAL, path) for path in folder.glob("*"))
    if others and not (folder / JOURNAL).is_file():
        raise UsageError(f"{folder} holds something other than a study. Give a new or empty folder.")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    lock, setup = locked(folder), json.loads(json.dumps(setup))
    try:
        storage = JournalStorage(JournalFileBackend(str(folder / JOURNAL)))
        pruner = optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=1)
        options = {"direction": "maximize", "load_if_exists": True}
        study = optuna.create_study(storage=storage, pruner=pruner, study_name="jaxrl", **options)
        recorded, advice = study.user_attrs.get("setup", setup), "Resume with the same settings, or give a new folder."
        manifest.check_settings(folder, recorded, setup, advice)
        for part, values in setup.items():
            for name in values.keys() - recorded[part].keys():
                raise UsageError(f"The study in {folder} began without {part}.{name}. {advice}")
        study.set_user_attr("setup", setup)
        yield study
    finally:
        lock.release()


def search(
    study: Any,
    build: Callable[..., Agent],
    train: Train,
    space: Space,
    start: Mapping[str, Any],
    *,
    trials: int,
    seeds: Sequence[int],
) -> dict[str, Any]:
    """Adds trials until there are `trials`, of which the first has the values of `start`. Returns the best point."""
    from optuna.samplers import TPESampler
    from optuna.trial import TrialState

    for cut_short in study.get_trials(states=[TrialState.RUNNING]):
        study.enqueue_trial(cut_short.params or as_parameters(start, space))
        study.tell(cut_short.number, state=TrialState.FAIL)
    if not study.trials:
        study.enqueue_trial(as_parameters(start, space))
    while (done := len(study.get_trials(False, [TrialState.COMPLETE, TrialState.PRUNED]))) < trials:
        study.sampler = TPESampler(seed=done)  # A resumed study then draws what it would have.
        trial = study.ask()
        trial.set_user_attr("point", point := suggested(trial, space))
        try:
            score = _score(trial, build(**point), train, seeds)
            outcome = "pruned" if score is None else f"{score:.4g}"
        except (NonFiniteError, UsageError) as error:
            if isinstance(error, UsageError) and not done:  # It is then unlikely to be about this point.
                raise
            score, outcome = None, f"dropped ({error})"
        study.tell(trial, score, TrialState.PRUNED if score is None else TrialState.COMPLETE)
        shown = " ".join(f"{name}={x:.3g}" if isinstance(x, float) else f"{name}={x}" for name, x in point.items())
        logger.info("Trial %d of %d: %s with %s", done + 1, trials, outcome, shown)
    if not study.get_trials(False, [TrialState.COMPLETE]):
        raise UsageError("No trial finished. Add trials, or search other ranges in a new folder.")
    return study.best_trial.user_attrs["point"]


def _score(trial: Any, agent: Agent, train: Train, seeds: Sequence[int]) -> float | None:
    """The mean of the seeds' last evaluations, or None if that mean fell behind the other trials' on the way."""
    finals: list[float] = []
    reports, pruned = 0, False

    def watch(report: dict[str, Any]) -> bool:
        nonlocal reports, pruned
        if "eval_return" in report:
            trial.report(np.mean([*finals, report["eval_return"]]), reports)
            reports, pruned = reports + 1, trial.should_prune()
        return pruned

    for seed in seeds:
        finals.append(train(agent, seed=seed, callback=watch).evaluations[-1]["mean_return"])
        if pruned:
            return None
    return float(np.mean(finals))


def checked(study: Any, build: Callable[..., Agent], train: Train, point: dict[str, Any], seeds: Sequence[int]) -> list:
    """The last evaluation of a point on each of some other seeds, or NaN. The study remembers them."""
    agent, scores = build(**point), []
    for seed in seeds:
        if (key := f"check {json.dumps(point, sort_keys=True)} seed {seed}") not in study.user_attrs:
            try:
                study.set_user_attr(key, train(agent, seed=seed).evaluations[-1]["mean_return"])
            except NonFiniteError:
                study.set_user_attr(key, None)
        scores.append(np.nan if study.user_attrs[key] is None else study.user_attrs[key])
    return scores
