"""The manager and the worker of FeUdal networks (Vezhnevets et al. 2017, eqs. 2 to 6)."""

import dataclasses
from typing import Any

import haiku as hk
import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import Spaces, Tree
from jaxrl.networks.heads import HaikuFunction, categoricals, state_value
from jaxrl.networks.mlp import MLP, linear
from jaxrl.networks.recurrent import Dilated
from jaxrl.ops.goals import unit

STATE, GOAL, MANAGER, WORKER = FEATURES = "feudal/state", "feudal/goal", "feudal/manager", "feudal/worker"


class FeudalCore(hk.RNNCore):
    """Both levels' recurrence over shared perception. Its output is a dict of four `[B, width]` arrays.

    `feudal/state` is the manager's latent state, `feudal/manager` its dilated LSTM's output, and `feudal/goal` that
    at unit length. `feudal/worker` is the output of the worker's LSTM.

    With a `goal_size`, the state and the goal are first projected to that size. An agent can move in only a few
    directions, so nearly all those of a wide space are out of its reach. No gradient reaches the state's
    projection, which stays random: a manager that could move it would only have to make its goals come true.
    """

    def __init__(self, width: int = 256, radius: int = 10, name: str | None = None, *, goal_size: int = 0) -> None:
        super().__init__(name=name)
        self.width, self.goal_size = width, goal_size
        self.manager, self.worker = Dilated(hk.LSTM(width, name="manager"), radius), hk.LSTM(width, name="worker")

    def __call__(self, inputs: Array, state: Tree) -> tuple[dict[str, Array], Tree]:
        latent = jax.nn.relu(linear(inputs, self.width, name="state"))
        (manager, slow), (worker, fast) = self.manager(latent, state[0]), self.worker(inputs, state[1])
        place, goal = self._projected(latent, "place"), unit(self._projected(manager, "goal"))
        return {STATE: place, GOAL: goal, MANAGER: manager, WORKER: worker}, (slow, fast)

    def _projected(self, x: Array, name: str) -> Array:
        return linear(x, self.goal_size, name=name) if self.goal_size else x

    def initial_state(self, batch_size: int | None) -> Tree:
        return self.manager.initial_state(batch_size), self.worker.initial_state(batch_size)


def worker_logits(options: Array, goal: Array) -> Array:
    """`U w` (eq. 6), from each action's embedding side by side, `[..., actions * k]`, and the goal's, `[..., k]`."""
    return jnp.sum(options.reshape(*goal.shape[:-1], -1, goal.shape[-1]) * goal[..., None, :], -1)


def worker_policy(spaces: Spaces, embedding: int = 16) -> HaikuFunction:
    """`features -> distribution`, where `features["feudal/goal"]` holds the pooled goals."""

    def policy(obs: Tree) -> Any:
        goal = hk.Linear(embedding, with_bias=False, name="goal")(obs[GOAL])
        options = linear(obs[WORKER], sum(spaces.choices) * embedding, gain=0.1, name="options")
        return categoricals(spaces, worker_logits(options, goal), obs)

    return policy


def level_value(spaces: Spaces, level: str) -> HaikuFunction:
    """`features -> [B]`: linear in one `level`, "feudal/manager" or "feudal/worker", and in what bypasses the core."""
    obs = {key: leaf for key, leaf in spaces.obs.items() if key == level or key not in FEATURES}
    return state_value(dataclasses.replace(spaces, obs=obs), MLP(()))
