"""Turns a table of recorded steps into transitions, each with its successor."""

import collections
import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxrl.core.errors import UsageError
from jaxrl.core.spaces import Spaces
from jaxrl.core.transition import Transition, same_rows
from jaxrl.core.types import Tree
from jaxrl.datasets.columns import Column, Columns, find_columns, spelling
from jaxrl.datasets.ends import find_ends
from jaxrl.envs.recorded import arrays, encode_actions, encode_observations, numbers


@dataclasses.dataclass
class Findings:
    """What reading has met so far, over any number of tables, so that each thing is reported once."""

    ignored: dict[str, None] = dataclasses.field(default_factory=dict)
    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def warnings(self) -> list[str]:
        """One for each sign that the data may not be read as it was meant."""
        n, names = self.counts, [*self.ignored]
        shown = ", ".join(names[:20]) + f" and {len(names) - 20:,} more" * (len(names) > 20)
        signs = {
            f"Ignored in the data: {shown}. If one of them holds the episodes' ends or the next observations, rename "
            "it to terminals, timeouts, dones or next_obs.": names,
            f"{n['clipped']:,} recorded actions lie outside the action space and were clipped. Are they in its own "
            "units?": n["clipped"],
            f"{n['dropped']:,} of the data's {n['rows']:,} rows are dropped, since their next observation is unknown. "
            "Give next_obs, or sort the rows by episode and step.": 2 * n["dropped"] > n["rows"],
            f"{n['lost rewards']:,} rewards are dropped, since is_last marks their rows as holding only a final "
            "observation. If each is the reward for arriving there, move the rewards up one row.": n["lost rewards"],
            "At every truncation in the data, next_obs is the following row's observation, as when an environment "
            "resets itself. Record the episode's final observation there, and leave out any step that only resets, "
            "or values bootstrap across episodes.": 0 < n["cuts"] == n["cuts that continue"],
        }
        return [message for message, seen in signs.items() if seen]


def from_table(table: Mapping[str, Any], spaces: Spaces, findings: Findings) -> Transition:
    """The `[N]` transitions of consecutive steps in the environment's units."""
    columns, ignored = find_columns(table, spaces)
    (rewards,), (actions,) = columns["reward"], columns["action"]
    with np.errstate(over="ignore"):
        reward: Any = numbers(rewards.value, rewards.name).astype(np.float32)
    action = arrays(spaces.action, actions.value, actions.name)
    _require_rows(action, actions.name, columns, len(reward))
    rlds = _is_rlds(columns)
    terminated, truncated, unused = find_ends(columns, len(reward), None if rlds else spaces.time_limit)
    findings.ignored |= dict.fromkeys(ignored + unused)

    obs, next_obs, known = _successors(columns, spaces, terminated | truncated)
    if rlds and not known.all():
        findings.counts["lost rewards"] += int(np.count_nonzero(np.nan_to_num(reward[~known])))
        terminated, truncated = np.roll(terminated, -1) & known, np.zeros_like(truncated)
        # A last row's action and reward may be anything. Until the row is dropped, another's stand in.
        stand_in = np.where(known, np.arange(len(known)), known.argmax())
        action, reward = _rows((action, reward), stand_in)
    action, clipped = encode_actions(spaces, action, actions.name)
    require_finite(reward, rewards.name)
    require_finite(action, actions.name)

    fields: Any = obs, action, reward, next_obs, terminated, truncated
    data, kept = Transition(*fields), known | terminated
    findings.counts.update(rows=len(kept), dropped=np.sum(~kept), clipped=np.sum(clipped & kept))
    if "next_obs" in columns:
        cuts = np.flatnonzero((truncated & ~terminated)[:-1])
        continues = same_rows(_rows(next_obs, cuts), _rows(obs, cuts + 1)) & ~same_rows(*_rows((obs, next_obs), cuts))
        findings.counts.update({"cuts": len(cuts), "cuts that continue": int(continues.sum())})
    if kept.all():
        return data
    # A step without a successor is dropped, and the one before it becomes the truncated one.
    return _rows(data.replace(truncated=truncated | (~terminated & np.append(~kept[1:], False))), kept)


def require_finite(tree: Tree, name: str) -> None:
    """Raises at the first row that holds a NaN or an infinity."""
    for x in jax.tree.leaves(tree):
        if x.dtype.kind == "f" and not (finite := np.isfinite(x).all(tuple(range(1, x.ndim)))).all():
            raise UsageError(f"{name} is NaN or infinite in row {finite.argmin()}. Remove or repair that episode.")


def _is_rlds(columns: Columns) -> bool:
    """Whether the flags describe a row's observation, so that an episode's last row holds nothing else."""
    names = {spelling(name) for same_meaning in columns.values() for name, _ in same_meaning}
    return "isterminal" in names and bool({"islast", "isfirst"} & names) and not {"next_obs", "final_obs"} & {*columns}


def _successors(columns: Columns, spaces: Spaces, ended: np.ndarray) -> tuple[Tree, Tree, np.ndarray]:
    """Each step's observation, the next one, and whether that is known. If not, the step's own stands in."""
    (column,), row, known = columns["obs"], np.arange(len(ended)), np.ones_like(ended)
    obs, episode = _observations(column, spaces), np.cumsum(ended) - ended
    if "next_obs" in columns:
        next_obs = _observations(columns["next_obs"][0], spaces)
        _require_rows(obs, column.name, columns, len(row))
        _require_rows(next_obs, columns["next_obs"][0].name, columns, len(row))
    elif _count(obs) == len(row) + ended[:-1].sum() + 1:  # Each episode includes its final observation.
        next_obs, obs = _rows(obs, row + episode + 1), _rows(obs, row + episode)
    else:
        has_final = _count(obs) == len(row) + 1
        _require_rows(obs, column.name, columns, len(row) + has_final)
        known = ~ended
        known[-1:] = has_final
        next_obs, obs = _rows(obs, row + known), _rows(obs, slice(len(row)))
    if "final_obs" in columns:
        ends, finals = _finals(columns["final_obs"][0], spaces, ended)
        next_obs, known[ends] = jax.tree.map(np.copy, next_obs), True
        for x, final in zip(jax.tree.leaves(next_obs), jax.tree.leaves(finals), strict=True):
            x[ends] = final
    return obs, next_obs, known


def _finals(column: Column, spaces: Spaces, ended: np.ndarray) -> tuple[np.ndarray, Tree]:
    """The rows that end an episode and their successors, from a row for each step or for each episode."""
    ends, finals = np.flatnonzero(ended), arrays(spaces.obs, column.value, column.name)
    if _count(finals) == len(ended):
        finals = _rows(finals, ends)
    elif _count(finals) == len(ends) + 1 and not ended[-1:].all():
        ends = np.append(ends, len(ended) - 1)
    elif _count(finals) != len(ends):
        raise UsageError(
            f"{column.name} has {_count(finals):,} rows, but {len(ends):,} episodes end in the data. Give one row for "
            "each of those, or for each step."
        )
    return ends, _observations(Column(column.name, finals), spaces)


def _observations(column: Column, spaces: Spaces) -> Tree:
    obs = encode_observations(spaces, column.value, column.name)
    require_finite(obs, column.name)
    return obs


def _require_rows(tree: Tree, name: str, columns: Columns, size: int) -> None:
    if _count(tree) != size:
        raise UsageError(
            f"{name} has {_count(tree):,} rows, but {columns['reward'][0].name} has {size:,}. Give one row for each "
            "step. To include every episode's final observation, give a list of episodes, or next_obs."
        )


def _count(tree: Tree) -> int:
    return len(jax.tree.leaves(tree)[0])


def _rows(tree: Tree, index: np.ndarray | slice) -> Tree:
    return jax.tree.map(lambda x: x[index], tree)
