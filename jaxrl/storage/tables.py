"""Turns a table of recorded steps into transitions, with each episode's end in its place."""

import difflib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxrl.core.errors import UsageError
from jaxrl.core.spaces import Spaces
from jaxrl.core.transition import Transition
from jaxrl.core.types import Tree
from jaxrl.envs.recorded import encode_actions, encode_observations, numbers

NAMES = {
    "obs": ("obs", "observations"),
    "action": ("action", "actions"),
    "reward": ("reward", "rewards"),
    "next_obs": ("next_obs", "next_observations"),
    "terminated": ("terminated", "terminations", "terminals"),
    "truncated": ("truncated", "truncations", "timeouts"),
}
"""What each field may be called: by us, by Minari and by D4RL."""
KNOWN = {alias for aliases in NAMES.values() for alias in aliases}


def from_table(table: Mapping[str, Any], spaces: Spaces) -> tuple[Transition, int]:
    """The `[N]` transitions of consecutive steps in the environment's units, and how many actions were clipped."""
    columns = _columns(table, spaces)
    read: dict[str, Any] = {
        field: encode_observations(spaces, value, name) if "obs" in field else flags(value, name)
        for field, (name, value) in columns.items()
        if field not in ("action", "reward")
    }
    with np.errstate(over="ignore"):
        read["reward"] = numbers(columns["reward"][1], columns["reward"][0]).astype(np.float32)
    read["action"], clipped = encode_actions(spaces, columns["action"][1], columns["action"][0])
    size = len(read["reward"])
    for field, value in read.items():
        rows, may_have_final = len(jax.tree.leaves(value)[0]), field == "obs" and "next_obs" not in read
        if rows != size and not (may_have_final and rows == size + 1):
            raise UsageError(
                f"{columns[field][0]} has {rows:,} rows, but {columns['reward'][0]} has {size:,}. Give one row for "
                "each step. To include every episode's final observation, give a list of episodes, or next_obs."
            )
        require_finite(value, columns[field][0])
    if "truncated" not in read:
        limit = None if "next_obs" in read else spaces.time_limit  # `next_obs` shows the resets by itself.
        read["truncated"] = _time_limits(read["terminated"], limit)
    return Transition(**read) if "next_obs" in read else _with_successors(**read), int(clipped.sum())


def flags(value: Any, name: str) -> np.ndarray:
    """`bool[N]`, from booleans or from zeros and ones."""
    x = numbers(value, name)
    if (other := (x != 0) & (x != 1)).any():
        raise UsageError(f"{name} holds {x[other][0]} in row {other.argmax()}; expected true or false, or 1 or 0.")
    return x.astype(bool)


def require_finite(tree: Tree, name: str) -> None:
    """Raises at the first row that holds a NaN or an infinity."""
    for x in jax.tree.leaves(tree):
        if x.dtype.kind == "f" and not (finite := np.isfinite(x).all(tuple(range(1, x.ndim)))).all():
            raise UsageError(f"{name} is NaN or infinite in row {finite.argmin()}. Remove or repair that episode.")


def _columns(table: Mapping[str, Any], spaces: Spaces) -> dict[str, tuple[str, Any]]:
    """Each field's name in the table, and its value."""
    present, columns = list(dict.fromkeys(str(key).partition("/")[0] for key in table)), {}
    for field, aliases in NAMES.items():
        names = [name for name in aliases if name in present]
        if len(names) > 1:
            raise UsageError(f"The data has both {names[0]} and {names[1]}, which mean the same. Keep one.")
        if names:
            nest = {"obs": spaces.obs, "next_obs": spaces.obs, "action": spaces.action}.get(field)
            columns[field] = names[0], _nested(table, names[0], nest)
        elif field not in ("next_obs", "truncated"):
            why = " One flag for both kinds of end will not do: a time limit is no final state."
            why *= field == "terminated" and bool({"done", "dones"} & set(present))
            raise UsageError(f"The data has no {' or '.join(aliases)}; it has {', '.join(present) or 'nothing'}.{why}")
        else:  # Ignoring a misspelled one would put the episodes' ends in the wrong places.
            for name in present:
                if name not in KNOWN and (meant := difflib.get_close_matches(name.lower(), aliases, 1, 0.85)):
                    raise UsageError(f"The data has {name}. Rename it to {meant[0]} if it means that, or remove it.")
    return columns


def _nested(table: Mapping[str, Any], name: str, nest: Tree) -> Tree:
    """`table[name]`, or for a file's flat names, the parts `name/key` and `name/0` in the space's nesting."""
    if name in table:
        return table[name]
    if isinstance(nest, dict):
        return {key: _nested(table, f"{name}/{key}", part) for key, part in nest.items()}
    if isinstance(nest, tuple):
        return tuple(_nested(table, f"{name}/{index}", part) for index, part in enumerate(nest))
    raise UsageError(f"The data has no array {name}, which the environment's spaces call for; it has {list(table)}.")


def _time_limits(terminated: np.ndarray, limit: int | None) -> np.ndarray:
    """Where episodes that are counted from the first row, and from each termination, reach the time limit."""
    row = np.arange(len(terminated))
    first = np.maximum.accumulate(np.where(np.roll(terminated, 1), row, 0))
    return ((row - first + 1) % limit == 0) & ~terminated if limit else np.zeros_like(terminated)


def _with_successors(
    obs: Tree, action: Tree, reward: np.ndarray, terminated: np.ndarray, truncated: np.ndarray
) -> Transition:
    """Takes each `next_obs` from the following row, which after an episode's end belongs to another episode.

    A terminal step is kept with its own observation, which nothing bootstraps from. Any other step without a
    successor is dropped, and the step before it becomes the truncated one.
    """
    row, ended = np.arange(len(reward)), terminated | truncated
    known = ~ended
    known[-1:] = len(jax.tree.leaves(obs)[0]) > len(reward)
    kept = known | terminated
    truncated = truncated | (~ended & np.append(~kept[1:], False))
    successors = jax.tree.map(lambda x: x[(row + known)[kept]], obs)
    obs, action, reward, terminated, truncated = jax.tree.map(
        lambda x: x[row[kept]], (obs, action, reward, terminated, truncated)
    )
    return Transition(obs, action, reward, successors, terminated, truncated)
