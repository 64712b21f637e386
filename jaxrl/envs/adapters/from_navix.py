"""A Navix environment as a compiled one."""

import importlib
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from jax import Array

from jaxrl.core import Tree
from jaxrl.envs.adapters.parts import raw_key, task_of
from jaxrl.envs.env import CompiledEnv
from jaxrl.errors import unknown

_VIEWS = [f"{kind}{view}" for kind in ("symbolic", "categorical", "rgb") for view in ("", "_first_person")]


class NavixEnv(CompiledEnv):
    """Its state is Navix's timestep."""

    def __init__(self, env: Any, max_episode_steps: int | None = None) -> None:
        self.env, self.name = env.replace(max_steps=max_episode_steps or env.max_steps), type(env).__name__
        self.time_limit, space = int(self.env.max_steps), env.observation_space
        low, high = (np.broadcast_to(x, space.shape).astype(space.dtype) for x in (space.minimum, space.maximum))
        navix = importlib.import_module("navix")
        if env.observation_fn is navix.observations.symbolic_first_person:  # It declares 255, as for pixels.
            high = np.minimum(high, navix.environments.environment.MAX_CATEGORICAL_VALUE - 1)
        self.observation_space, self.action_space = Box(low, high, dtype=low.dtype.type), Discrete(len(env.action_set))

    def reset(self, key: Array) -> tuple[Tree, Tree]:
        timestep = self.env.reset(raw_key(key))
        return timestep, timestep.observation

    def step(self, state: Tree, action: Tree, key: Array) -> tuple[Any, ...]:
        # Navix resets a timestep that has ended. Under vmap it would compute that reset on every step, unless it is
        # plain at compile time that this one has not.
        now = self.env.step(state.replace(step_type=np.zeros((), state.step_type.dtype)), action)
        return now, now.observation, now.reward, now.is_termination(), now.is_truncation(), dict(now.info)


def from_id(name: str, max_episode_steps: int | None, **kwargs: Any) -> NavixEnv:
    """`navix/Name`. Keywords go to `navix.make`, and `observation_fn` may be the name of one of Navix's."""
    navix = importlib.import_module("navix")
    if isinstance(view := kwargs.get("observation_fn"), str):
        if view not in _VIEWS:
            raise unknown("observation_fn", view, _VIEWS)
        kwargs["observation_fn"] = getattr(navix.observations, view)
    return NavixEnv(navix.make(task_of(name, navix.registry()), **kwargs), max_episode_steps)
