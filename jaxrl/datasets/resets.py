"""Takes out what an environment that resets itself leaves in a recording.

One that resets in the same step gives the next episode's first observation as an end's `next_obs`. One that resets in
the next step, as Gymnasium's vector environments do, adds a row that leads from the final observation to that one.
"""

from typing import NamedTuple

import jax
import numpy as np

from jaxrl.core import Transition, same_rows
from jaxrl.datasets.rows import is_fractional, select
from jaxrl.errors import UsageError


class Recording(NamedTuple):
    """Every row of some tables, and what is known of each.

    Attributes:
        known: Whether its `next_obs` is its successor.
        given: Whether that came from an array of next observations.
        stated: Whether its table says which rows are steps.
        first: Whether it is the first of its table, or of its environment.
        last: Whether it is the last of its table.
        stopped: Whether it is truncated only because its environment's rows stop there.
        flagged: Whether its table has flags for truncation, so that a time limit cannot pass unmarked.
    """

    data: Transition
    known: np.ndarray
    given: np.ndarray
    stated: np.ndarray
    first: np.ndarray
    last: np.ndarray
    stopped: np.ndarray
    flagged: np.ndarray


def without_resets(recording: Recording, time_limit: int | None) -> tuple[Recording, np.ndarray]:
    """The recording with no successor from another episode, and which of its rows are steps."""
    data, known, real = recording.data, recording.known.copy(), np.ones_like(recording.known)
    ended = np.asarray(data.terminated | data.truncated)
    ends = np.flatnonzero(ended[:-1] & ~recording.first[1:])
    if not len(ends):  # Each table is one episode, or a piece of one.
        ended = ended | (recording.last & ~recording.flagged)
        ends = np.flatnonzero((ended & recording.last & recording.given)[:-1])
    # Where recordings were joined, an end is followed by neither kind of reset.
    measured, followed = is_fractional(data.obs), ends[_carried(data, ends)]
    ends = followed if measured and 2 * len(followed) > len(ends) else ends
    if _adds_rows(recording, ends, ended, time_limit):
        real[ends + 1], known[ends] = False, True
        next_obs = jax.tree.map(np.copy, data.next_obs)
        for x, final in zip(jax.tree.leaves(next_obs), jax.tree.leaves(data.obs), strict=True):
            x[ends] = final[ends + 1]
        return recording._replace(data=data.replace(next_obs=next_obs), known=known), real

    cut = ended & ~data.terminated & recording.given
    cuts = ends[cut[ends]]
    carried = _carried(data, cuts)
    moved = carried & ~same_rows(select(data.obs, cuts), select(data.next_obs, cuts))
    if moved.any() and carried.all():
        known[cut & data.truncated & ~recording.stopped] = False  # Also where no row follows to show it.
        known[cuts] = False
    elif measured:
        known[cuts[moved]] = False
    return recording._replace(known=known), real


def _carried(data: Transition, rows: np.ndarray) -> np.ndarray:
    return same_rows(select(data.next_obs, rows), select(data.obs, rows + 1))


def _adds_rows(recording: Recording, ends: np.ndarray, ended: np.ndarray, time_limit: int | None) -> bool:
    """Whether the row after each end only resets. Such a row pays nothing, but so may an episode's first step."""
    data, after = recording.data, ends + 1
    if not len(ends) or recording.stated.any() or data.reward[after].any() or data.terminated[after].any():
        return False
    given = recording.given[ends].all()
    if not (_carried(data, ends) if given else ~recording.known[ends]).all():
        return False
    if given and same_rows(select(data.obs, ends), select(data.next_obs, ends)).all():
        return False

    # The recording's own first episodes follow no reset, so they show what a true start looks like.
    firsts, stops = np.setdiff1d(np.flatnonzero(recording.first), after), np.flatnonzero(ended)
    if time_limit:
        own, later = (_timed_out(x, stops, recording) for x in (firsts, after))
        if (later == time_limit + 1).any() and (later != time_limit).all() and (own <= time_limit).all():
            return True
        if (later == time_limit).any():
            return False
    start = select(data.obs, firsts[:1])
    if same_rows(select(data.obs, after), start).all():
        return False
    if given or len(ends) > 1:
        idle = np.mean(np.delete(data.reward, after) == 0)
        if data.reward[firsts].all() and idle ** len(ends) < 1e-3:
            return True
        if same_rows(select(data.next_obs, after), start).all() and (given or len(ends) > 7):
            return True
    if given:
        raise UsageError(
            f"Each episode's last next_obs is the following row's observation, and that row, such as row {after[0]}, "
            "pays nothing. It may be the next episode's first step, or may only reset the environment. Add an array "
            "named valid, which is false in any row that only resets."
        )
    return False


def _timed_out(starts: np.ndarray, stops: np.ndarray, recording: Recording) -> np.ndarray:
    """The lengths of the truncated episodes among those that start in these rows."""
    starts = starts[starts <= stops[-1]]
    ends = stops[np.searchsorted(stops, starts)]
    return (ends - starts + 1)[~(recording.data.terminated | recording.stopped)[ends]]
