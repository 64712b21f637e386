"""Atari games, raw or with the standard preprocessing. Workers import this, so it needs no JAX."""

import importlib
import importlib.util
from typing import Any

import gymnasium
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, TimeLimit

from jaxrl.envs import ids
from jaxrl.errors import UsageError, missing_extra


def from_id(name: str, preprocess: bool = False, **kwargs: Any) -> gymnasium.Env:
    """`ALE/Game-v5`, with the emulator's limit on frames as a time limit in steps.

    `preprocess` gives the observations of Mnih et al. (2015): up to 30 no-ops after a reset, the brighter of each
    step's last two frames in 84x84 shades of gray, and the last four of those. A game without a no-op among
    its discrete actions starts at once.
    """
    ale = importlib.import_module("ale_py")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # Or each process prints a banner.
    spec = ids.find_spec(name)
    settings = spec.kwargs | kwargs
    skip, frames = settings.get("frameskip", 4), settings.get("max_num_frames_per_episode")
    if not isinstance(preprocess, bool):
        raise UsageError(f"preprocess must be true or false; got {preprocess!r}.")
    if preprocess:
        if "obs_type" in kwargs or not isinstance(skip, int) or skip < 1:
            raise UsageError("preprocess needs the screen and a fixed frameskip. Leave out obs_type and frameskip.")
        if not importlib.util.find_spec("cv2"):
            raise missing_extra(f"Preprocessing {name}", "atari")
        kwargs |= {"obs_type": "grayscale", "frameskip": 1}
    limit = frames and isinstance(skip, int) and -(-frames // skip)  # With a random skip, the emulator must count.
    env = gymnasium.make(spec, **kwargs | ({"max_num_frames_per_episode": None} if limit else {}))
    if preprocess:
        game: Any = env.unwrapped
        can_wait = not game.continuous and game.get_action_meanings()[0] == "NOOP"
        env = FrameStackObservation(AtariPreprocessing(env, noop_max=30 * can_wait, frame_skip=skip), 4)
    return TimeLimit(env, limit) if limit else env
