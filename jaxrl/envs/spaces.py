"""Describes Gymnasium spaces as `Spaces`, stores them as JSON and compares them."""

import math
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from jaxrl.core import ACTION_MASK, Choice, Range, Spaces, Tree
from jaxrl.envs.nests import named_leaves
from jaxrl.errors import UsageError


def describe(
    observation_space: gymnasium.Space, action_space: gymnasium.Space, time_limit: int | None = None
) -> Spaces:
    """What an agent needs to know about these spaces, or an error with the path of one that it cannot use."""
    obs, action = _describe(observation_space, "observation_space"), _describe(action_space, "action_space")
    for path, nest in (("observation_space", obs), ("action_space", action)):
        if not any(math.prod(leaf.shape) for leaf in jax.tree.leaves(nest)):
            raise UsageError(f"{path} is empty. It must hold at least one number or choice.")
    spaces = Spaces(obs, action, None if time_limit is None else int(time_limit))
    if spaces.masked:
        mask, size = obs[ACTION_MASK], sum(spaces.choices)
        if not isinstance(mask, Range | Choice) or math.prod(mask.shape) != size:
            raise UsageError(
                f"observation_space[{ACTION_MASK!r}] is {_summary(mask)}, but the actions have {size} options. "
                "A mask is one array with an entry for each option."
            )
    return spaces


def _describe(space: gymnasium.Space, path: str) -> Tree:
    if isinstance(space, Dict):
        if {type(key) for key in space.spaces} not in (set(), {str}, {int}):
            raise UsageError(f"The keys of {path} must be all strings or all ints; got {list(space.spaces)}.")
        return {key: _describe(part, f"{path}[{key!r}]") for key, part in space.spaces.items()}
    if isinstance(space, Tuple):
        return tuple(_describe(part, f"{path}[{index}]") for index, part in enumerate(space.spaces))
    if isinstance(space, Box):
        return Range(np.array(space.low, space.dtype), np.array(space.high, space.dtype))
    if isinstance(space, Discrete | MultiDiscrete):
        n = space.n if isinstance(space, Discrete) else space.nvec
        return Choice(np.array(n, np.int64), np.array(space.start, space.dtype))
    if isinstance(space, MultiBinary):
        return Choice(np.full(space.shape, 2, np.int64), np.zeros(space.shape, space.dtype))
    raise UsageError(
        f"{path} is a {type(space).__name__}, which is not supported. Use a wrapper to turn it into "
        "gymnasium.spaces.Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of those."
    )


def to_json(spaces: Spaces) -> dict[str, Any]:
    """Strict JSON: infinite bounds are the strings `"inf"` and `"-inf"`, and an array of one value is that value."""
    data: dict[str, Any] = {"obs": _dump(spaces.obs), "action": _dump(spaces.action), "time_limit": spaces.time_limit}
    data |= {"signals": list(spaces.signals)} if spaces.signals else {}
    team = {"agents": list(spaces.agents), "state": None if spaces.state is None else _dump(spaces.state)}
    return data | team if spaces.agents else data


def from_json(data: dict[str, Any]) -> Spaces:
    """The inverse of `to_json`."""
    agents, state = tuple(data.get("agents", ())), data.get("state") and _load(data["state"])
    signals = tuple(data.get("signals", ()))
    return Spaces(_load(data["obs"]), _load(data["action"]), data["time_limit"], agents, state, signals=signals)


def _dump(nest: Tree) -> dict[str, Any]:
    if isinstance(nest, dict):
        return {"kind": "dict", "keys": list(nest), "parts": [_dump(part) for part in nest.values()]}
    if isinstance(nest, tuple):
        return {"kind": "tuple", "parts": [_dump(part) for part in nest]}
    kind, dtype = ("range", nest.low.dtype) if isinstance(nest, Range) else ("choice", nest.start.dtype)
    arrays = {name: _dump_array(array) for name, array in vars(nest).items()}
    return {"kind": kind, "shape": list(nest.shape), "dtype": dtype.name, **arrays}


def _dump_array(array: np.ndarray) -> Any:
    uniform = np.unique(array).size == 1
    values = [str(x) if math.isinf(x) else x for x in array.ravel()[: 1 if uniform else None].tolist()]
    return values[0] if uniform else values


def _load(data: dict[str, Any]) -> Tree:
    def array(name: str, dtype: Any) -> np.ndarray:
        values = data[name] if isinstance(data[name], list) else [data[name]]
        return np.resize(np.array([float(x) if isinstance(x, str) else x for x in values], dtype), data["shape"])

    if data["kind"] == "dict":
        return dict(zip(data["keys"], map(_load, data["parts"]), strict=True))
    if data["kind"] == "tuple":
        return tuple(map(_load, data["parts"]))
    if data["kind"] == "range":
        return Range(array("low", data["dtype"]), array("high", data["dtype"]))
    return Choice(array("n", np.int64), array("start", data["dtype"]))


def difference(a: Spaces, b: Spaces) -> str | None:
    """Why a policy for the spaces `a` cannot run on `b`, or None if it can.

    Observation bounds, the width of a dtype, the time limit and the signals may differ.
    """
    for root, ours, theirs in (("observation", a.obs, b.obs), ("action", a.action, b.action)):
        left, right = dict(named_leaves(ours, root)), dict(named_leaves(theirs, root))
        if left.keys() != right.keys():
            return f"the policy expects {', '.join(left)}, but the environment has {', '.join(right)}"
        for path, leaf in left.items():
            if not _interchangeable(leaf, right[path], is_action=root == "action"):
                expected, found = (_summary(x, bounds=root == "action") for x in (leaf, right[path]))
                return f"the policy's {path} is {expected}, but the environment's is {found}"
    return None


def _interchangeable(a: Range | Choice, b: Range | Choice, *, is_action: bool) -> bool:
    if isinstance(a, Choice) and isinstance(b, Choice):
        return np.array_equal(a.n, b.n) and np.array_equal(a.start, b.start)
    if isinstance(a, Choice) or isinstance(b, Choice) or a.shape != b.shape:
        return False
    if not is_action:
        return a.dtype == b.dtype
    ours, theirs = (np.where(x.finite, np.array([x.low, x.high], float), np.inf) for x in (a, b))
    return _numbers(a) == _numbers(b) and np.allclose(ours, theirs, rtol=1e-6, atol=0)


def _numbers(leaf: Range) -> str:
    return "floats" if leaf.low.dtype.kind == "f" else "bytes" if leaf.dtype == np.uint8 else "integers"


def _summary(leaf: Tree, *, bounds: bool = False) -> str:
    if isinstance(leaf, Range):
        between = f" from {_brief(leaf.low)} to {_brief(leaf.high)}" if bounds else ""
        return f"{_numbers(leaf)} of shape {leaf.shape}{between}"
    if isinstance(leaf, Choice):
        start = f" starting at {_brief(leaf.start)}" if leaf.start.any() else ""
        return f"{f'choices of shape {leaf.shape}' if leaf.shape else 'a choice'} among {_brief(leaf.n)}{start}"
    return f"a {type(leaf).__name__}"


def _brief(array: np.ndarray) -> str:
    if np.unique(array).size == 1:
        return str(array.flat[0])
    return np.array2string(array.ravel(), max_line_width=10_000, threshold=20, separator=", ")
