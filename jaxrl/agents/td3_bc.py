"""TD3 held near the data by behavior cloning."""

from jaxrl.agents.actors import Greedy
from jaxrl.agents.assemble import optimizer
from jaxrl.agents.networks import Networks
from jaxrl.agents.offline import OfflineQSettings, offline
from jaxrl.agents.recipe import BOUNDED, recipe
from jaxrl.core.agent import Agent
from jaxrl.core.keywords import count, setting
from jaxrl.core.spaces import Spaces
from jaxrl.learners import Chain, Every, Minimize, Polyak
from jaxrl.networks import action_values, deterministic_policy
from jaxrl.objectives import DPG, BehaviorCloning, DeterministicTD


class TD3BCSettings(OfflineQSettings):
    q_weight: float = setting(default=2.5, help="The weight of Q / mean |Q| against cloning; 0 only clones.", low=0)
    policy_delay: int = count(default=2, help="Critic updates per update of the policy and the targets.")
    smoothing: float = setting(default=0.2, help="The deviation of the noise on the target's action.", low=0)


@recipe(TD3BCSettings, BOUNDED)
def td3_bc(spaces: Spaces, s: TD3BCSettings) -> Agent:
    """TD3+BC (Fujimoto and Gu 2021), offline: TD3 whose policy also stays near the data's actions."""
    n = Networks(spaces, s, policy=deterministic_policy, critic=action_values, members=s.critics)
    td = DeterministicTD(n.target_policy, n.critic, n.target, gamma=s.gamma, smoothing=s.smoothing)
    improve = s.q_weight * DPG(n.policy, n.critic, relative=True) + BehaviorCloning(n.policy) / spaces.action_size
    delayed = Chain(
        Polyak(n.critic, n.target, tau=s.tau),
        Minimize(n.encode(n.policy_loss(improve), train=False), optimizer(s)),
        Polyak(n.policy, n.target_policy, tau=s.tau),
    )
    learner = Chain(Minimize(n.encode(n.critic_loss(td)), optimizer(s)), Every(delayed, period=s.policy_delay))
    return offline(s, n, Greedy(n.policy), learner)
