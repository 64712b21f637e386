"""MiniGrid, with its grid and its mission as categories. Workers import this, so it needs no JAX."""

import importlib
import itertools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, MultiDiscrete
from gymnasium.wrappers import FrameStackObservation

from jaxrl.envs import ids
from jaxrl.envs.gym.wrapping import layers
from jaxrl.errors import UsageError

_STATES = 4
"""A door has three. In a view of the whole grid, the agent's cell holds one of its four directions."""


class Categories(gymnasium.ObservationWrapper):
    """Declares each cell's object, color and state as choices, and replaces the mission by the words that vary in it.

    A mission that never varies is left out. An image that another wrapper has replaced stays as it is.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        names = importlib.import_module("minigrid.core.constants")
        parts: dict[str, Any] = dict(env.observation_space.items())  # type: ignore[attr-defined]
        mission, own = parts.pop("mission"), env.unwrapped.observation_space["image"]  # type: ignore[index]
        if parts.get("image") == own:
            sizes = len(names.OBJECT_TO_IDX), len(names.COLOR_TO_IDX), _STATES
            parts["image"] = MultiDiscrete(np.broadcast_to(sizes, own.shape))
        blanks = mission.ordered_placeholders or []
        self._missions = {
            mission.mission_func(*words): np.array([blank.index(x) for blank, x in zip(blanks, words, strict=True)])
            for words in itertools.product(*blanks)
        }
        if len(self._missions) > 1:
            parts["mission"] = MultiDiscrete([len(blank) for blank in blanks])
        self.observation_space = Dict(parts)

    def observation(self, obs: dict[str, Any]) -> dict[str, Any]:
        return self._with_words(obs, self._words(obs["mission"]))

    def recorded(self, space: Dict) -> tuple[Dict, Callable[[dict[str, Any]], dict[str, Any]]]:
        """The space of raw observations that were recorded in `space`, and their conversion, for a batch of them."""
        raw, own = (dict(x.observation_space.items()) for x in (self.env, self))  # type: ignore[attr-defined]
        parts = {key: own[key] if x == raw.get(key) else x for key, x in space.items() if key != "mission"}

        def convert(obs: dict[str, Any]) -> dict[str, Any]:
            return self._with_words(obs, np.array([self._words(text) for text in obs["mission"]]))

        return Dict(self._with_words(parts, own.get("mission"))), convert

    def _with_words(self, obs: dict[str, Any], words: Any) -> dict[str, Any]:
        rest = {key: x for key, x in obs.items() if key != "mission"}
        return rest | {"mission": words} if len(self._missions) > 1 else rest

    def _words(self, mission: str) -> np.ndarray:
        if (words := self._missions.get(mission)) is None:
            raise UsageError(
                f"The mission {mission!r} is not one that the environment's mission space lists, so it cannot "
                "be numbered. Add a wrapper that encodes it, or minigrid.wrappers:ImgObsWrapper to leave it out."
            )
        return words


def from_id(name: str, max_episode_steps: int | None, **kwargs: Any) -> gymnasium.Env:
    """`MiniGrid-Name-v0`, with its `max_steps` in Gymnasium's wrapper too, where `make` can read it."""
    importlib.import_module("minigrid")
    env = gymnasium.make(ids.find_spec(name), **kwargs)
    grid: Any = env.unwrapped
    limit = max_episode_steps or grid.max_steps
    grid.max_steps = max(grid.max_steps, limit)  # The reward is scaled by it, so a shorter limit leaves it alone.
    return gymnasium.wrappers.TimeLimit(env, limit)


def from_object(env: gymnasium.Env) -> gymnasium.Env:
    """`env` with numbers for observations, unless its wrappers have already dealt with the mission."""
    mission = env.observation_space.spaces.get("mission") if isinstance(env.observation_space, Dict) else None
    bound = _largest_symbol(env)
    env = Categories(env) if isinstance(mission, importlib.import_module("minigrid.core.mission").MissionSpace) else env
    space = env.observation_space
    grid = space.get("image") if isinstance(space, Dict) else space
    if bound and isinstance(grid, Box) and grid.dtype == np.uint8:
        env, grid = gymnasium.Wrapper(env), Box(0, bound, grid.shape, np.uint8)
        env.observation_space = Dict({**space.spaces, "image": grid}) if isinstance(space, Dict) else grid
    return env


def _largest_symbol(env: gymnasium.Env) -> int | None:
    """The true bound of the grid, for which MiniGrid declares 255. None if a wrapper may have put in other numbers."""
    theirs, largest = importlib.import_module("minigrid.wrappers"), None
    symbols = max(importlib.import_module("minigrid.core.constants").OBJECT_TO_IDX.values())
    views = theirs.FullyObsWrapper, theirs.ViewSizeWrapper
    keeping = theirs.ImgObsWrapper, theirs.FlatObsWrapper, theirs.DictObservationSpaceWrapper
    for layer in reversed(layers(env)):
        if layer is env.unwrapped or isinstance(layer, views):
            largest = symbols
        elif isinstance(layer, theirs.OneHotPartialObsWrapper):
            largest = 1
        elif not isinstance(layer, (*keeping, theirs.DirectionObsWrapper, FrameStackObservation)):
            changes = isinstance(layer, gymnasium.ObservationWrapper)
            largest = None if changes or layer.observation_space != layer.env.observation_space else largest
    return largest
