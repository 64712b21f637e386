"""Deep Q-learning."""

import functools

import jax.numpy as jnp
import optax

from jaxrl.agents.actors import Explore, Greedy
from jaxrl.agents.assemble import off_policy, optimizer
from jaxrl.agents.networks import Networks
from jaxrl.agents.recipe import DISCRETE, recipe
from jaxrl.agents.settings import OffPolicySettings
from jaxrl.core.agent import Agent
from jaxrl.core.keywords import count, duration, setting
from jaxrl.core.spaces import Spaces
from jaxrl.learners import Chain, Every, Minimize, Polyak
from jaxrl.networks.heads import legal_values
from jaxrl.objectives import QLearning


class DQNSettings(OffPolicySettings):
    hidden: tuple[int, ...] = (128, 128)
    num_envs: int = 4
    batch_size: int = 128
    tau: float = 0.01
    max_grad_norm: float | None = 10.0
    double: bool = setting(default=True, help="Choose the target's action with the online critic.")
    dueling: bool = setting(default=True, help="Split the critic into a value and advantages.")
    huber: float | None = setting(
        default=None, help="The error past which the loss is linear, which undervalues rare rewards.", low=1e-12
    )
    target_period: int = count(default=1, help="Updates between moves of the target; with tau 1 they are copies.")
    exploration: float = setting(default=0.05, help="The final share of random actions.", low=0, high=1)
    exploration_steps: int = duration(default=20_000, help="Steps over which that share falls from 1.")


@recipe(DQNSettings, DISCRETE)
def dqn(spaces: Spaces, s: DQNSettings) -> Agent:
    """DQN (Mnih et al. 2015), with double Q-learning and dueling heads."""
    n = Networks(spaces, s, critic=functools.partial(legal_values, dueling=s.dueling))
    loss = n.critic_loss(QLearning(n.critic, n.target, gamma=s.gamma, double=s.double, huber=s.huber))
    learner = Chain(Minimize(loss, optimizer(s)), Every(Polyak(n.critic, n.target, tau=s.tau), period=s.target_period))
    share = optax.linear_schedule(1.0, s.exploration, float(max(s.exploration_steps, 1)))
    best = Greedy(n.critic, choose=lambda q: jnp.argmax(q.min(0) if n.critic.members else q, -1))
    actor = Explore(best, spaces, probability=share)
    return off_policy(s, n, actor, learner)
