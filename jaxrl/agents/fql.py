"""Flow Q-learning, from a data set and then from an environment."""

from typing import Any

import jax.numpy as jnp

import jaxrl as rl
from jaxrl import setting, wiring

DEFAULTS = {"activation": "gelu", "layer_norm": True}


class Flow(wiring.Common):
    cloning: float = setting(1.0, "The weight of the distance from the flow, against Q / mean |Q|.", low=0)
    flow_steps: int = setting(10, "The Euler steps that follow the flow.", low=1, high=1024)


class Offline(Flow, wiring.OfflineQ):
    pass


class Online(Flow, wiring.OffPolicy):
    critics: int = setting(2, "Members of the critic ensemble.", low=1, high=1024)


def bare(spaces: rl.Spaces, s: Offline | Online) -> tuple[rl.Agent, Any]:
    """The agent that both recipes wire, and its torso."""
    n = wiring.networks(spaces, s, policy=rl.networks.sampler, critic=rl.networks.action_values, members=s.critics)
    inputs = n.features.zero_obs(2), spaces.zero_action(2), jnp.zeros(2)
    flow = n.add("flow", rl.networks.velocity_field(n.features, s.body()), *inputs)
    wiring.uses("hidden", "activation")  # The flow has them, whoever built the other networks.
    one_step = rl.networks.drawing(n.policy, spaces.action_size)

    # The flow imitates the data. The policy takes one step to where the flow leads, and is pulled toward a high Q.
    td = rl.DeterministicTD(one_step, n.critic, n.target, gamma=s.gamma, reduce=rl.mean)
    distill = rl.FlowDistillation(n.policy, flow, steps=s.flow_steps)
    improve = n.policy_loss(
        rl.DPG(one_step, n.critic, reduce=rl.mean, relative=True) + s.cloning * distill, "cloning", "flow_steps"
    )
    learner = rl.Chain(
        rl.Minimize(n.critic_loss(td, "gamma"), wiring.optimizer(s)),
        rl.Minimize(n.encode(rl.FlowMatching(flow) + improve, train=False), wiring.optimizer(s)),
        rl.Polyak(n.critic, n.target, tau=s.tau),
    )
    actor = rl.actors.Particles(n.policy, n.critic, action_size=spaces.action_size)
    return rl.Agent(spaces=n.features, networks=n.examples, actor=actor, learner=learner), n.torso


@rl.recipe(takes="bounded", defaults=DEFAULTS)
def fql(spaces: rl.Spaces, s: Offline) -> rl.Agent:
    """FQL (Park et al. 2025), offline: a flow keeps the data's modes, and a one-step policy picks the good ones."""
    agent, torso = bare(spaces, s)
    return wiring.offline(agent, s, torso)


@rl.recipe(takes="bounded", defaults=DEFAULTS | {"warmup": 0})
def online_fql(spaces: rl.Spaces, s: Online) -> rl.Agent:
    """FQL with replay, to go on from the weights of `fql` in the environment."""
    agent, torso = bare(spaces, s)
    return wiring.off_policy(agent, s, torso)
