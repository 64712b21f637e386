"""`ppo` with no convolution, as gymnax's published checkpoints on MinAtar have none."""

import dataclasses
from collections.abc import Callable

import jaxrl as rl
from jaxrl.core.spaces import Range
from jaxrl.networks.heads import HaikuFunction


@rl.recipe
def ppo(spaces: rl.Spaces) -> rl.Agent:
    """Policy and critic each read the board as one vector. The learning rate falls to 0 over ten million steps."""
    flat = dataclasses.replace(spaces, obs=Range(spaces.obs.low.ravel(), spaces.obs.high.ravel()))

    def on_cells(head: Callable[[rl.Spaces, rl.networks.MLP], HaikuFunction]) -> HaikuFunction:
        return lambda obs: head(flat, rl.networks.MLP((64, 64), "relu"))(obs.reshape(len(obs), -1))

    return rl.agents.ppo(
        spaces,
        policy=on_cells(rl.networks.stochastic_policy),
        critic=on_cells(rl.networks.state_value),
        normalize=False,
        num_envs=64,
        epochs=4,
        minibatches=8,
        learning_rate=2.5e-3,
        decay_steps=10**7,
        entropy=0.01,
    )
