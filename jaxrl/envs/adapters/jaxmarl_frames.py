"""Draws the states of JaxMARL's environments, whose own viewers write files or open windows."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxrl.envs.suites import is_instance
from jaxrl.errors import UsageError

_SIDE = 400
_ALLY, _ENEMY = (60, 90, 220), (220, 70, 60)


def painter(env: Any, name: str) -> Callable[[Any], np.ndarray]:
    """A function from a state to `uint8[height, width, 3]`."""
    painters = {
        "SimpleMPE": _particles,
        "SMAX": _battle,
        "HeuristicEnemySMAX": lambda env, state: _battle(env, state.state),
        "Overcooked": _kitchen,
        "OvercookedV2": _second_kitchen,
    }
    for kind, paint in painters.items():
        if is_instance(env, [f"jaxmarl.environments:{kind}"]):
            return functools.partial(paint, env)
    raise UsageError(f"{name} cannot be recorded. Of JaxMARL's environments, MPE, SMAX and Overcooked can.")


def _particles(env: Any, state: Any) -> np.ndarray:
    """The square from -2 to 2."""
    return _discs((state.p_pos + 2) / 4, np.asarray(env.rad) / 4, np.array(env.colour))


def _battle(env: Any, state: Any) -> np.ndarray:
    """Units fade as they lose health."""
    size, alive = max(env.map_width, env.map_height), state.unit_alive
    health = (state.unit_health / np.asarray(env.unit_type_health)[state.unit_types])[:, None]
    colors = 255 - (255 - np.where(state.unit_teams[:, None], _ENEMY, _ALLY)) * (0.25 + 0.75 * health)
    radii = np.asarray(env.unit_type_radiuses)[state.unit_types]
    return _discs(state.unit_positions[alive] / size, radii[alive] / size, colors[alive])


def _kitchen(env: Any, state: Any) -> np.ndarray:
    viewer, pad = importlib.import_module("jaxmarl.viz.overcooked_visualizer"), env.agent_view_size - 2
    grid, agents = (
        state.maze_map[pad:-pad, pad:-pad],
        {"agent_dir_idx": state.agent_dir_idx, "agent_inv": state.agent_inv},
    )
    return viewer.OvercookedVisualizer._render_grid(grid, **agents)


def _second_kitchen(env: Any, state: Any) -> np.ndarray:
    return np.asarray(_second_viewer()._render_state(state, env.agent_view_size))


@functools.cache
def _second_viewer() -> Any:
    """Only one, since it compiles its drawing."""
    return importlib.import_module("jaxmarl.viz.overcooked_v2_visualizer").OvercookedV2Visualizer()


def _discs(centers: np.ndarray, radii: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """Discs on the white unit square, with later ones on top."""
    frame, x = np.full((_SIDE, _SIDE, 3), 255, np.uint8), (np.arange(_SIDE) + 0.5) / _SIDE
    for (across, up), radius, color in zip(centers, radii, colors, strict=False):
        frame[(x - across) ** 2 + (x[::-1, None] - up) ** 2 <= radius**2] = color
    return frame
