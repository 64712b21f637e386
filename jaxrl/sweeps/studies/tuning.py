"""An Optuna study over a recipe's keywords, kept in a folder."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxrl.errors import UsageError, missing_extra
from jaxrl.runs import upgrade
from jaxrl.runs.description import Description, entries_of, require_same_entries
from jaxrl.runs.folder import is_ours_before, locked
from jaxrl.runs.writing import ADVICE, record_computation
from jaxrl.sweeps.studies.journal import Journal
from jaxrl.sweeps.studies.search import Space, as_parameters, size, suggested, untried_near
from jaxrl.sweeps.studies.trials import Dropped, Point, Trials

logger = logging.getLogger("jaxrl")

JOURNAL, BEST = "study.jsonl", "best.toml"


@contextlib.contextmanager
def open_study(folder: Path) -> Iterator[Any]:
    """Starts a study in a new or empty folder, or reopens one."""
    try:
        import optuna
    except ImportError as error:
        raise missing_extra("Tuning", "tune") from error

    others = folder.is_file() or not all(is_ours_before(JOURNAL, path) for path in folder.glob("*"))
    if others and not (folder / JOURNAL).is_file():
        reason = f"holds something other than a study, or has lost its {JOURNAL}"
        raise UsageError(f"{folder} {reason}. Give a new or empty folder.")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    lock = locked(folder)
    try:
        storage = optuna.storages.JournalStorage(Journal(folder / JOURNAL))
        yield optuna.create_study(storage=storage, study_name="jaxrl", direction="maximize", load_if_exists=True)
    finally:
        lock.release()


def recorded(folder: Path) -> tuple[dict[str, Any], Description] | None:
    """The setup that the study in a folder began with and the run at its start, if there is a study."""
    if not (folder / JOURNAL).is_file():
        return None
    with open_study(folder) as study:
        return _recorded(study, folder)


def require_setup(study: Any, folder: Path, setup: dict[str, Any], start: Description) -> None:
    """Records what a study searches and the run at its start, or refuses if it began with something else."""
    scored = any(trial.state.name == "COMPLETE" for trial in study.get_trials(False))
    if (folder / BEST).exists() and not scored:
        raise UsageError(
            f"{folder / JOURNAL} has lost the trials that {BEST} came from. Restore it from a backup, or give a new "
            f"folder. To start again in this one, delete {BEST}."
        )
    if began := _recorded(study, folder):
        require_same_entries(entries_of(began[0]), entries_of(setup), f"The study in {folder}", ADVICE)
        began[1].require_same(start if scored else start.replace(computation=None), folder, ADVICE)
    record_computation(start, folder, trained=scored)
    study.set_user_attr("setup", setup | {"run": {"settings": start.settings, "recipe": start.recipe}})


def _recorded(study: Any, folder: Path) -> tuple[dict[str, Any], Description] | None:
    if "setup" not in study.user_attrs:
        return None
    setup = upgrade.study(study.user_attrs["setup"])
    return {name: x for name, x in setup.items() if name != "run"}, Description.read(folder, setup["run"])


def search(runs: Trials, space: Space, *, trials: int) -> Point:
    """Adds trials until there are `trials` or no point is left. The first has the starting values. Returns the best."""
    from optuna.samplers import TPESampler
    from optuna.trial import TrialState

    study = runs.study
    for cut_short in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(cut_short.number, state=TrialState.FAIL)
        if cut_short.params.keys() == space.keys():
            study.enqueue_trial(cut_short.params)
    while (done := len(ended := study.get_trials(False, [TrialState.COMPLETE, TrialState.PRUNED]))) < trials:
        if len(tried := {frozenset(x.params.items()) for x in ended}) >= size(space):
            logger.info("All %d points of the search space have been tried.", len(tried))
            break
        if not done and not study.get_trials(False, [TrialState.WAITING]):
            study.enqueue_trial(as_parameters(runs.start, space))
        study.sampler = TPESampler(seed=done)  # A resumed study then draws what it would have.
        point = suggested(trial := study.ask(), space)
        if frozenset(trial.params.items()) in tried:  # On the same seeds, it could only score the same.
            study.tell(trial, state=TrialState.FAIL)
            study.enqueue_trial(untried_near(trial.params, space, tried))
            continue
        trial.set_user_attr("point", point)
        try:
            score = runs.score(trial, point)
            outcome = "pruned" if score is None else f"{score:.4g}"
        except Dropped as reason:
            score, outcome = None, f"dropped ({reason})"
        study.tell(trial, score, TrialState.PRUNED if score is None else TrialState.COMPLETE)
        shown = " ".join(f"{name}={x:.3g}" if isinstance(x, float) else f"{name}={x}" for name, x in point.items())
        logger.info("Trial %d of %d: %s with %s", done + 1, trials, outcome, shown)
    if not study.get_trials(False, [TrialState.COMPLETE]):
        raise UsageError("No trial finished. Add trials, or search other ranges in a new folder.")
    return study.best_trial.user_attrs["point"]
