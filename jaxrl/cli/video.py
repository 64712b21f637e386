"""`jaxrl eval --video`."""

import ctypes.util
import logging
import os
import sys
from pathlib import Path

from jaxrl.envs.env import Env
from jaxrl.envs.rendering import drawing, frame_rate
from jaxrl.evaluation.evaluate import EvaluationOptions, Evaluator
from jaxrl.evaluation.policy import Policy
from jaxrl.exports.video import writing_video

logger = logging.getLogger("jaxrl")


def draw_off_screen() -> None:
    """Picks drivers that need no screen, unless the user has chosen. MuJoCo reads its choice on import."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if sys.platform == "linux" and not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"}:
        for library in ("EGL", "OSMesa"):
            if ctypes.util.find_library(library):
                os.environ.setdefault("MUJOCO_GL", library.lower())


def record(policy: Policy, env: Env, path: Path, options: EvaluationOptions) -> None:
    """Plays one episode into a video file."""
    with writing_video(path, frame_rate(env)) as add:
        episode = Evaluator(policy.agent, drawing(env, add), 1, options.sample)(policy, options.seed, options.max_steps)
    logger.info("Wrote %s: an episode of %d steps with return %.2f.", path, episode.lengths[0], episode.returns[0])
