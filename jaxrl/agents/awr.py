"""Advantage-weighted regression."""

import functools

import jaxrl as rl
from jaxrl import setting, wiring


@rl.recipe(defaults={"learning_rate": 1e-3, "std": 0.2})
def awr(
    spaces: rl.Spaces,
    s: wiring.OnPolicy,
    *,
    epochs: int = setting(2, "Passes over each rollout.", low=1, high=2**20),
    minibatches: int = setting(32, "Gradient steps per pass.", low=1, high=2**20),
    rollouts: int = setting(4, "How many of the latest rollouts are replayed.", low=1, high=2**20),
    temperature: float = setting(1.0, "Divides the standardized advantage.", low=1e-8),
    max_weight: float = setting(20.0, "The cap on a sample's weight.", low=1e-8),
    weight_decay: float = setting(0.0, "The weight of half the squared weights.", low=0),
) -> rl.Agent:
    """AWR (Peng et al. 2019): fit the critic to recent paths, then the policy to their better actions."""
    policy = functools.partial(rl.networks.stochastic_policy, std=s.std, learn_std=False)
    n = wiring.networks(spaces, s, policy=policy, critic=rl.networks.state_value)

    def fit(loss: rl.Objective) -> rl.Learner:
        passes = rl.Epochs(rl.Minimize(loss, wiring.optimizer(s)), epochs=epochs, minibatches=minibatches)
        return rl.Advantages(n.critic, passes, gamma=s.gamma, lam=s.lam)

    regression = rl.AWR(n.policy, temperature=temperature, max_weight=max_weight) - s.entropy * rl.Entropy(n.policy)
    if spaces.bounded:
        regression += 10 * rl.BoundPenalty(n.policy)
    regression += weight_decay * rl.WeightDecay(n.policy)
    if not (spaces.choices or s.policy):
        wiring.ignores("entropy", since="the policy's deviation is fixed")
    both = rl.Chain(
        fit(n.critic_loss(rl.ValueLoss(n.critic) + weight_decay * rl.WeightDecay(n.critic), "weight_decay")),
        fit(n.encode(n.policy_loss(regression, "temperature", "max_weight", "entropy", "weight_decay"), train=False)),
    )
    learner = rl.Recent(both, steps=(rollouts - 1) * s.horizon)
    agent = rl.Agent(spaces=n.features, networks=n.examples, actor=rl.actors.Sample(n.policy), learner=learner)
    return wiring.on_policy(agent, s, n.torso)
