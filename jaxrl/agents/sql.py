"""Soft Q-learning."""

import jax.numpy as jnp
from jax import Array

from jaxrl.agents.actors import Particles
from jaxrl.agents.assemble import optimizer
from jaxrl.agents.networks import Networks
from jaxrl.agents.recipe import BOUNDED, recipe
from jaxrl.agents.soft import SoftSettings, soft_off_policy
from jaxrl.core.agent import Agent
from jaxrl.core.keywords import count, duration, setting
from jaxrl.core.objective import Objective
from jaxrl.core.spaces import Spaces
from jaxrl.learners import Chain, Minimize, Polyak
from jaxrl.networks import action_values, sampler
from jaxrl.objectives import SVGD, SoftValueTD


class SQLSettings(SoftSettings):
    hidden: tuple[int, ...] = (128, 128)
    batch_size: int = 128
    alpha: float = setting(default=1.0, help="The temperature, in units of scaled reward.", low=1e-12)
    reward_scale: float = setting(default=1.0, help="Multiplies rewards, which normalize leaves alone here.", low=0)
    critics: int = count(default=1, help="Members of the critic ensemble.", high=1024)
    particles: int = count(default=16, help="SVGD's particles per observation.", low=4, high=1024)
    samples: int = count(default=16, help="Uniform actions that estimate the soft value.", high=4096)
    ramp_steps: int = duration(default=5000, help="The step at which the sampler's target reaches exp(Q / alpha).")
    space: str = setting(default="pre_squash", help="Where SVGD moves particles.", choices=("pre_squash", "published"))


@recipe(SQLSettings, BOUNDED)
def sql(spaces: Spaces, s: SQLSettings) -> Agent:
    """Soft Q-learning with an amortized SVGD sampler (Haarnoja et al. 2017).

    The sampler's target is uniform for the first fifth of `ramp_steps` and then cools linearly to the true one.
    Without that, it settles on the first modes it meets.
    """
    n = Networks(spaces, s, policy=sampler, critic=action_values, members=s.critics, alpha=s.alpha)

    def sampler_loss(step: Array) -> Objective:
        ramp = jnp.clip(1.25 * step / s.ramp_steps - 0.25, 0, 1) if s.ramp_steps else 1.0
        svgd = SVGD(n.policy, n.critic, alpha=s.alpha, particles=s.particles, space=s.space, ramp=ramp)
        return n.encode(n.policy_loss(svgd), train=False)

    td = SoftValueTD(n.critic, n.target, alpha=s.alpha, gamma=s.gamma, samples=s.samples, reward_scale=s.reward_scale)
    learner = Chain(
        Minimize(n.encode(n.critic_loss(td)), optimizer(s)),
        Minimize(sampler_loss, optimizer(s)),
        Polyak(n.critic, n.target, tau=s.tau),
    )
    actor = Particles(n.policy, n.critic, action_size=spaces.action_size)
    return soft_off_policy(s, n, actor, learner, td.entropy, scale_rewards=False)
