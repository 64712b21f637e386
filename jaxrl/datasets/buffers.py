"""Reads a replay buffer of Stable-Baselines3, or its attributes, without importing that library."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np

from jaxrl.errors import UsageError

_MARKS = {"pos", "full", "actions", "dones", "timeouts"}
_ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")


def is_buffer(source: Any) -> bool:
    """Whether this has a buffer's arrays, and says how far they are filled."""
    return _attributes(source).keys() >= _MARKS


def about(names: Collection[str]) -> list[str]:
    """Those of a file's arrays that describe a buffer."""
    return [x for x in ("pos", "full", "handle_timeout_termination") if x in names] if set(names) >= _MARKS else []


def buffer_table(source: Any) -> dict[str, Any]:
    """The filled rows from the oldest on, one environment's after another's."""
    buffer = _attributes(source)
    if not buffer.get("handle_timeout_termination", True):
        raise UsageError(
            "This buffer was filled with handle_timeout_termination=False, so it does not tell a time limit from a "
            "final state. Give its arrays as a dict, with terminals and timeouts."
        )
    size, head = len(buffer["dones"]), int(buffer["pos"])
    rows = np.roll(np.arange(size), -head) if buffer["full"] else np.arange(head)
    table = {name: x for name, x in buffer.items() if name.partition("/")[0] in _ARRAYS}
    copies = math.prod(np.shape(buffer["dones"])[1:])
    joined = np.ndim(buffer["dones"]) > 1
    table = jax.tree.map(lambda x: np.concatenate(x[rows].swapaxes(0, 1)) if joined else x[rows], table)
    # SAC, TD3 and DDPG store a Box's actions between -1 and 1. A buffer that was filled by hand may not.
    if table["actions"].dtype.kind == "f" and np.all(np.abs(table["actions"]) <= 1.001):
        table["scaled_actions"] = table.pop("actions")
    return table | {"env_id": np.arange(copies).repeat(len(rows))}


def _attributes(source: Any) -> Mapping[str, Any]:
    return source if isinstance(source, Mapping) else getattr(source, "__dict__", {})
