"""The agents that only the benchmarks need."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

import jaxrl as rl
from jaxrl.core.spaces import Range


@rl.recipe(extends=rl.agents.categorical_sac)
def squared(spaces: rl.Spaces, **keywords: Any) -> rl.Agent:
    """`categorical_sac` with critics of one value and the squared loss. The layers and both kinds of scaling stay."""
    s = rl.agents.categorical_sac.settings(**keywords)
    return rl.agents.categorical_sac(
        spaces,
        critic=rl.networks.action_values(spaces, s.critic_body()),
        critic_loss=lambda n: rl.SoftTD(n.policy, n.critic, n.target, alpha=n.alpha, gamma=s.gamma),
        **keywords,
    )


@rl.recipe(extends=rl.agents.ppo)
def flat_ppo(spaces: rl.Spaces, **keywords: Any) -> rl.Agent:
    """`ppo` that reads a board as one vector, as gymnax's published checkpoints on MinAtar do."""
    flat = dataclasses.replace(spaces, obs=Range(spaces.obs.low.ravel(), spaces.obs.high.ravel()))

    def on_cells(head: Callable[..., Any]) -> Callable[[Any], Any]:
        return lambda obs: head(flat, rl.networks.MLP((64, 64), "relu"))(obs.reshape(len(obs), -1))

    policy, critic = on_cells(rl.networks.stochastic_policy), on_cells(rl.networks.state_value)
    return rl.agents.ppo(spaces, policy=policy, critic=critic, **keywords)


def uniform(spaces: rl.Spaces) -> rl.Agent:
    """Draws among the legal actions, and learns nothing."""
    return rl.Agent(spaces=spaces, networks=[], actor=_Uniform(spaces), learner=_Idle())


class _Uniform(rl.Actor):
    spaces: rl.Spaces

    def act(self, apply: Any, step: Any, obs: Any, carry: Any, key: Any, *, greedy: bool) -> Any:
        n, spaces = len(jax.tree.leaves(obs)[0]), self.spaces
        if spaces.action_size:
            return jax.random.uniform(key, (n, spaces.action_size), minval=-1, maxval=1), carry, {}
        if spaces.masked:
            return jax.random.categorical(key, jnp.where(obs["action_mask"], 0, -jnp.inf)), carry, {}
        return jax.random.randint(key, (n,), 0, spaces.choices[0]), carry, {}


class _Idle(rl.Learner):
    def update(self, train_state: Any, batch: Any, key: Any) -> Any:
        return train_state, rl.Aux()
