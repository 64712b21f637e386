"""FeUdal networks: a manager sets directions in a latent space, and a worker is paid to follow them."""

import functools
from collections.abc import Callable

from jaxrl.agents.actors import Sample
from jaxrl.agents.assemble import on_policy, optimizer
from jaxrl.agents.goals import Managed, with_displacement, with_intrinsic_reward, with_pooled_goals
from jaxrl.agents.networks import Networks
from jaxrl.agents.recipe import DISCRETE, recipe
from jaxrl.agents.settings import OnPolicySettings
from jaxrl.core.agent import Agent
from jaxrl.core.errors import UsageError
from jaxrl.core.keywords import count, setting
from jaxrl.core.learner import Learner
from jaxrl.core.network import Network
from jaxrl.core.objective import Objective
from jaxrl.core.spaces import Spaces
from jaxrl.core.types import Float
from jaxrl.learners import Advantages, Chain, Minimize, Rewrite
from jaxrl.networks.feudal import GOAL, MANAGER, WORKER, FeudalCore, level_value, worker_policy
from jaxrl.objectives import Entropy, ManagerLoss, PolicyGradient, Relabel, ValueLoss


class FeudalSettings(OnPolicySettings):
    hidden: tuple[int, ...] = (256,)
    learning_rate: float = 1e-3
    horizon: int = 40
    entropy: float = 0.01
    value_weight: float = setting(default=0.5, help="The weight of each level's value loss.", low=0)
    recurrent_size: int = count(default=256, help="The units of each level's LSTM, and of a goal.", high=2**14)
    embedding: int = count(default=16, help="The size that the worker projects goals to.", high=2**14)
    goal_steps: int = count(default=10, help="Steps for which a goal is pooled, rewarded and judged.", high=2**10)
    radius: int = count(default=10, help="The dilation of the manager's LSTM.", high=2**10)
    intrinsic_weight: float = setting(default=0.1, help="The weight of the worker's reward for following goals.", low=0)
    manager_gamma: float = setting(default=0.999, help="The manager's discount; gamma is the worker's.", low=0, high=1)
    random_goals: float = setting(default=0.05, help="The share of goals that are random.", low=0, high=1)

    @property
    def recurrent(self) -> Callable[[], FeudalCore]:
        """The core that `Networks` puts after perception."""
        return functools.partial(FeudalCore, self.recurrent_size, self.radius)


@recipe(FeudalSettings, DISCRETE)
def feudal(spaces: Spaces, s: FeudalSettings) -> Agent:
    """FeUdal networks (Vezhnevets et al. 2017). `policy` and `critic` are the worker's."""
    if s.goal_steps > s.horizon:
        raise UsageError(f"A goal is judged within one rollout: give horizon at least goal_steps={s.goal_steps}.")
    n = Networks(
        spaces, s, policy=lambda x, _: worker_policy(x, s.embedding), critic=lambda x, _: level_value(x, WORKER)
    )
    manager = Network("manager", lambda features: features[GOAL])
    manager_critic = Network("manager_critic", level_value(n.features, MANAGER), precision=s.precision)
    n.examples += [(network, n.features.zero_obs(2)) for network in (manager, manager_critic)]

    def level(loss: Objective, critic: Network, gamma: Float) -> Learner:
        step = Minimize(n.encode(loss), optimizer(s))
        return Advantages(critic, step, gamma=gamma, lam=s.lam, standardize=False, view=n.view)

    following = Relabel(with_pooled_goals, n.policy_loss(PolicyGradient(n.policy) - s.entropy * Entropy(n.policy)))
    worker_loss = following + s.value_weight * n.critic_loss(ValueLoss(n.critic))
    steering = Relabel(with_displacement, ManagerLoss(manager))
    manager_loss = steering + s.value_weight * ValueLoss(manager_critic, name="manager_value_loss")
    worker_reward = functools.partial(with_intrinsic_reward, n.view, s.intrinsic_weight)
    learner = Chain(
        Rewrite(worker_reward, level(worker_loss, n.critic, s.gamma)),
        level(manager_loss, manager_critic, s.manager_gamma),
    )
    actor = Managed(Sample(n.policy), window=s.goal_steps, width=s.recurrent_size, exploration=s.random_goals)
    return on_policy(s, n, actor, learner)
