"""`jaxrl eval --video`."""

import ctypes.util
import logging
import os
import sys
from typing import Any

from jaxrl.envs.env import Env
from jaxrl.evaluation.policy import Policy
from jaxrl.evaluation.video import video

logger = logging.getLogger("jaxrl")


def draw_off_screen() -> None:
    """Picks a driver that needs no screen, unless the user has chosen. MuJoCo reads its choice on import."""
    if sys.platform == "linux" and not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"}:
        for library in ("EGL", "OSMesa"):
            if ctypes.util.find_library(library):
                os.environ.setdefault("MUJOCO_GL", library.lower())


def record(policy: Policy, env: Env, path: str, options: dict[str, Any]) -> None:
    """Plays one episode into a video file, with the `options` of an evaluation."""
    made = video(policy, env, path, **{name: x for name, x in options.items() if name != "episodes"})
    logger.info("Wrote %s: an episode of %d steps with return %.2f.", path, made.length, made.total_reward)
