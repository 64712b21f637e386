"""What `make` returns for an environment with several agents."""

import dataclasses
import functools
from collections.abc import Hashable, Mapping
from typing import Any

import gymnasium
import jax
import numpy as np

from jaxrl.core import ACTION_MASK, STATE, Range, Spaces, Tree
from jaxrl.envs.env import Env
from jaxrl.envs.spaces import describe, difference
from jaxrl.envs.teams.layout import GLOBAL, OWN, REPORT, SIGNALS
from jaxrl.errors import UsageError


class Team(Env):
    """Agents that act at the same time. Its spaces are those of one agent, and only its `joint` is ever stepped.

    An adapter also derives from `CompiledEnv` or `GymEnv`, whichever its joint environment is.

    Attributes:
        agents: The name of every agent that can take part.
        state_space: That of the environment's global state. Without one, the state is all the agents' observations.
    """

    agents: tuple[Hashable, ...]
    state_space: gymnasium.Space | None = None

    @functools.cached_property
    def spaces(self) -> Spaces:
        """One agent's spaces, with the names of all and the space of the global state."""
        own = describe(self.observation_space, self.action_space, self.time_limit)
        if isinstance(own.obs, dict) and any(key == STATE or not isinstance(key, str) for key in own.obs):
            state = None  # It could not be put beside these keys.
        elif self.state_space is None:
            state = self._stacked(without_mask(own, own.obs))
        else:
            state = describe(self.state_space, self.action_space).obs
        return dataclasses.replace(own, agents=tuple(map(str, self.agents)), state=state, signals=self.signal_names)

    def joint(self, state: bool = False) -> Env:
        """The whole team as one agent's environment. The global state may be costly, so it is left out unless asked."""
        state, built = state and self.state_space is not None, vars(self).setdefault("_joints", {})
        if state not in built:
            built[state] = self.build_joint(state)
            vars(built[state])["name"] = self.name
        return built[state]

    def build_joint(self, state: bool) -> Env:
        """A new environment with the `joint_spaces`."""
        raise NotImplementedError

    def build_drawn(self, state: bool) -> gymnasium.Env:
        """One copy of the joint environment whose `render` gives a frame, or an error if it cannot be drawn."""
        raise NotImplementedError

    def joint_spaces(self, state: bool) -> tuple[gymnasium.Space, gymnasium.Space]:
        """The joint observation space, as `layout` describes it, and the joint action space."""
        spaces, size = self.spaces, len(self.agents)
        unbounded = np.full((size, SIGNALS + len(spaces.signals)), np.inf, np.float32)
        obs = {OWN: self._stacked(without_mask(spaces, spaces.obs)), REPORT: Range(-unbounded, unbounded)}
        obs |= {ACTION_MASK: self._stacked(spaces.obs[ACTION_MASK])} if spaces.masked else {}
        obs |= {GLOBAL: spaces.state} if state else {}
        return Spaces(obs, ()).observation_space, gymnasium.spaces.Tuple([self.action_space] * size)

    def _stacked(self, nest: Tree) -> Tree:
        def stack(leaf: Any) -> Any:
            return type(leaf)(*(np.stack([x] * len(self.agents)) for x in vars(leaf).values()))

        return jax.tree.map(stack, nest)

    def __repr__(self) -> str:
        return f"<team of {len(self.agents)} agents in {self.name}>"


def without_mask(spaces: Spaces, obs: Tree) -> Tree:
    """An agent's observation, or its space, less any action mask."""
    return {key: x for key, x in obs.items() if key != ACTION_MASK} if spaces.masked else obs


def shared_spaces(
    name: str, spaces: Mapping[Hashable, tuple[gymnasium.Space, gymnasium.Space]], advice: str = ""
) -> tuple[gymnasium.Space, gymnasium.Space]:
    """The observation and action spaces that all the agents have, or an error that names two who differ."""
    if not spaces:
        raise UsageError(f"{name} has no agents.")
    (first, common), *others = spaces.items()
    expected = describe(*common)
    for agent, own in others:
        found = describe(*own)
        if difference(expected, found):
            kind = int(not difference(expected, dataclasses.replace(found, action=expected.action)))
            shown = [" ".join(str(pair[kind]).split()) for pair in (common, own)]
            raise UsageError(
                f"The agents of {name} have different spaces, so they cannot share one policy. The "
                f"{('observation', 'action')[kind]} space of {first!r} is {shown[0]}, and that of {agent!r} is "
                f"{shown[1]}. Pad them to the same spaces{advice}."
            )
    return common


def turn_based(name: str) -> UsageError:
    """The error for a game whose agents do not act together."""
    return UsageError(
        f"{name} is turn-based, and jaxrl trains only teams whose agents act at the same time, as in PettingZoo's "
        "parallel environments. To train one player, write a Gymnasium environment that plays the others."
    )
