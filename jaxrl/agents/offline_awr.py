"""Advantage-weighted regression on a fixed data set."""

import jaxrl as rl
from jaxrl import setting, wiring


@rl.recipe(defaults={"learning_rate": 1e-3})
def offline_awr(
    spaces: rl.Spaces,
    s: wiring.Offline,
    *,
    gamma: float = setting(0.99, "The discount.", low=0, high=1),
    horizon: int = setting(8, "Consecutive transitions in each of a batch's windows.", low=1, high=2**20),
    lam: float = setting(0.95, "GAE's lambda.", low=0, high=1),
    temperature: float = setting(1.0, "Divides the standardized advantage.", low=1e-8),
    max_weight: float = setting(20.0, "The cap on a sample's weight.", low=1e-8),
) -> rl.Agent:
    """AWR (Peng et al. 2019), offline: fit the critic to the data's paths, and the policy to their better actions."""
    n = wiring.networks(spaces, s, policy=rl.networks.stochastic_policy, critic=rl.networks.state_value)
    weighted = rl.AWR(n.policy, temperature=temperature, max_weight=max_weight)
    regression = n.policy_loss(weighted, "temperature", "max_weight")
    fit = rl.Chain(
        rl.Minimize(n.critic_loss(rl.ValueLoss(n.critic)), wiring.optimizer(s)),
        rl.Minimize(n.encode(regression, train=False), wiring.optimizer(s)),
    )
    actor, learner = rl.actors.Sample(n.policy), rl.Advantages(n.critic, fit, gamma=gamma, lam=lam)
    agent = rl.Agent(spaces=n.features, networks=n.examples, actor=actor, learner=learner, horizon=horizon)
    return wiring.offline(agent, s, n.torso)
