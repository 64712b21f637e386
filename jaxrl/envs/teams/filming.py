"""Teams whose steps are drawn."""

from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np

from jaxrl.core import Tree
from jaxrl.envs.env import CompiledEnv, Env, GymEnv
from jaxrl.envs.gym.replicated import ReplicatedEnv
from jaxrl.envs.teams.team import Team


class Filmed(Team, GymEnv):
    """`team`, stepped on the calling thread with each drawn copy inside `wrapper`."""

    def __init__(self, team: Team, wrapper: Callable[[gymnasium.Env], gymnasium.Env]) -> None:
        self._team, self._wrapper, self.name = team, wrapper, team.name
        self.observation_space, self.action_space = team.observation_space, team.action_space
        self.agents, self.state_space, self.time_limit = team.agents, team.state_space, team.time_limit
        self.given_repeat = team.given_repeat

    def build_joint(self, state: bool) -> Env:
        def build() -> gymnasium.Env:
            return self._wrapper(self._team.build_drawn(state))

        joint = ReplicatedEnv(build, build(), workers=0, action_mask=False)
        joint.same_thread = True
        return joint


class Drawn(gymnasium.Env):
    """A compiled joint environment, stepped from Python. `draw` turns its state into a frame."""

    render_mode = "rgb_array"

    def __init__(self, joint: CompiledEnv, draw: Callable[[Tree], np.ndarray], fps: float) -> None:
        self.observation_space, self.action_space = joint.observation_space, joint.action_space
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": fps}
        self._reset, self._step, self._draw = jax.jit(joint.reset), jax.jit(joint.step), draw

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, obs = self._reset(self._key())
        return jax.device_get(obs), {}

    def step(self, action: Any) -> Any:
        self._state, *outcome = self._step(self._state, action, self._key())
        return tuple(jax.device_get(outcome))

    def render(self) -> Any:
        return self._draw(jax.device_get(self._state))

    def _key(self) -> jax.Array:
        return jax.random.key(self.np_random.integers(2**31))
