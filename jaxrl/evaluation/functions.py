"""Any Python function from an observation to an action, as a policy that is played but never compiled."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import Actor, Agent, Apply, Learner, Spaces, Tree
from jaxrl.envs.codec import decode_obs
from jaxrl.envs.nests import leaves_like, named_leaves, rebuild
from jaxrl.envs.recorded import encode_actions
from jaxrl.envs.teams.joint_agent import member_of
from jaxrl.errors import UsageError
from jaxrl.evaluation.policy import Policy

Function = Callable[[Any], Any]

_ACTION = "The function's action"


class _Calling(Actor):
    """Calls `function` for each row, in the environment's units."""

    function: Function
    spaces: Spaces

    def act(
        self, apply: Apply, step: Array, obs: Tree, carry: Tree, key: Array, *, greedy: bool
    ) -> tuple[Tree, Tree, dict[str, Tree]]:
        leaves, structure = jax.tree.flatten(decode_obs(self.spaces, obs))
        rows = [self._leaves(self.function(jax.tree.unflatten(structure, row))) for row in zip(*leaves, strict=True)]
        action = rebuild(self.spaces.action, map(np.array, zip(*rows, strict=True)))
        return encode_actions(self.spaces, action, _ACTION)[0], carry, {}

    def _leaves(self, action: Tree) -> list[np.ndarray]:
        nest, arrays = self.spaces.action, []
        for (path, leaf), value in zip(named_leaves(nest, _ACTION), leaves_like(nest, action, _ACTION), strict=True):
            x = np.array(value)
            if x.dtype.kind not in "biuf" or not (x.shape == leaf.shape or x.size == math.prod(leaf.shape) == 1):
                got = f"has shape {x.shape}" if x.dtype.kind in "biuf" else f"is a {type(value).__name__}"
                raise UsageError(f"{path} {got}, but its space has numbers of shape {leaf.shape}.")
            arrays.append(x.reshape(leaf.shape))
        return arrays


def as_policy(function: Function, spaces: Spaces) -> Policy:
    """For `Evaluator`, which asks `is_function` and then calls it on its own thread."""
    agent = Agent(spaces=spaces, networks=[], actor=_Calling(function, spaces), learner=Learner())
    return Policy(agent, {}, {}, jnp.zeros(()))


def is_function(agent: Agent) -> bool:
    """Whether it is the agent of `as_policy`, or a team of those."""
    return isinstance(member_of(agent).actor, _Calling)
