"""The deterministic policy gradient: DDPG, and TD3 as a configuration of it."""

import functools

from jaxrl.agents.actors import Greedy, Noisy
from jaxrl.agents.assemble import off_policy, optimizer
from jaxrl.agents.networks import Networks
from jaxrl.agents.recipe import BOUNDED, recipe
from jaxrl.agents.settings import NoiseSettings
from jaxrl.core.agent import Agent
from jaxrl.core.keywords import count, setting
from jaxrl.core.spaces import Spaces
from jaxrl.learners import Chain, Every, Minimize, Polyak
from jaxrl.networks import action_values, deterministic_policy
from jaxrl.objectives import DPG, DeterministicTD, WeightDecay


class DDPGSettings(NoiseSettings):
    hidden: tuple[int, ...] = (400, 300)
    learning_rate: float = 1e-3
    batch_size: int = 64
    tau: float = 1e-3
    policy_rate_scale: float = setting(default=0.1, help="The policy's learning rate over the critic's.", low=0)
    critics: int = count(default=1, help="Members of the critic ensemble.", high=1024)
    late_action: bool = setting(default=True, help="The action joins the critic at its second layer, if it has one.")
    policy_delay: int = count(default=1, help="Critic updates per update of the policy and the targets.")
    smoothing: float = setting(default=0.0, help="The deviation of the noise on the target's action.", low=0)
    weight_decay: float = setting(default=0.0, help="The weight of half the critic's squared weights.", low=0)


class TD3Settings(DDPGSettings):
    hidden: tuple[int, ...] = (256, 256)
    learning_rate: float = 3e-4
    batch_size: int = 256
    tau: float = 0.005
    noise: float = 0.1
    noise_decay: float = 1.0
    policy_rate_scale: float = 1.0
    critics: int = 2
    late_action: bool = False
    policy_delay: int = 2
    smoothing: float = 0.2


@recipe(DDPGSettings, BOUNDED)
def ddpg(spaces: Spaces, s: DDPGSettings) -> Agent:
    """DDPG (Lillicrap et al. 2016), with Ornstein-Uhlenbeck noise."""
    critic = functools.partial(action_values, late_action=s.late_action and len(s.hidden) > 1)
    n = Networks(spaces, s, policy=deterministic_policy, critic=critic, members=s.critics)
    td = DeterministicTD(n.target_policy, n.critic, n.target, gamma=s.gamma, smoothing=s.smoothing)
    policy_loss = n.encode(n.policy_loss(DPG(n.policy, n.critic)), train=False)
    delayed = Chain(
        Polyak(n.critic, n.target, tau=s.tau),
        Minimize(policy_loss, optimizer(s, rate_scale=s.policy_rate_scale)),
        Polyak(n.policy, n.target_policy, tau=s.tau),
    )
    critic_loss = n.encode(n.critic_loss(td + s.weight_decay * WeightDecay(n.critic)))
    learner = Chain(Minimize(critic_loss, optimizer(s)), Every(delayed, period=s.policy_delay))
    actor = Noisy(Greedy(n.policy), action_size=spaces.action_size, std=s.noise, decay=s.noise_decay)
    return off_policy(s, n, actor, learner)


td3 = ddpg.variant("td3", TD3Settings, BOUNDED, "TD3 (Fujimoto et al. 2018): twin critics, smoothing and delay.")
