"""Proximal policy optimization with the clipped surrogate."""

import dataclasses

import jaxrl as rl
from jaxrl import setting, wiring


class Settings(wiring.Joint):
    """`Joint`, with LayerNorm as an option."""

    layer_norm: bool = setting(default=False, help="Use LayerNorm in the policy and the critic.", group="networks")

    def body(self) -> rl.networks.MLP:
        return dataclasses.replace(super().body(), layer_norm=self.layer_norm)

    def shaping(self, role: str) -> tuple[str, ...]:
        return *super().shaping(role), "layer_norm"


@rl.recipe(defaults={"learning_rate": 6e-4, "horizon": 128, "std": 1.0})
def ppo(
    spaces: rl.Spaces,
    s: Settings,
    *,
    epochs: int = setting(10, "Passes over each rollout.", low=1, high=2**20),
    minibatches: int = setting(16, "Minibatches in each pass. Each one gives a gradient step.", low=1, high=2**20),
    epsilon: float = setting(0.2, "The clip range: how far the probability ratio may move from 1.", low=0),
    value_epsilon: float | None = setting(
        None, "The clip range of the value loss. By default that loss is not clipped.", low=0
    ),
) -> rl.Agent:
    """PPO (Schulman et al. 2017), with the clipped surrogate objective.

    Its defaults were chosen on short runs. For a long run with continuous actions, start from its preset for
    HalfCheetah-v5, whose learning rate falls without knowing the run's length.

    With `normalize`, advantages are divided by their standard deviation or by 0.1, whichever is larger, so that the
    critic's noise is not scaled up once a task is solved. Adam's epsilon is 1e-4.
    """
    n = wiring.networks(spaces, s, policy=s.policy_head, critic=rl.networks.state_value)
    clipped = rl.PPOClip(n.policy, epsilon=epsilon)
    policy_loss = n.policy_loss(clipped - s.entropy * rl.Entropy(n.policy), "epsilon", "entropy")
    critic_loss = n.critic_loss(rl.ValueLoss(n.critic, epsilon=value_epsilon), "value_epsilon")
    step = rl.Minimize(policy_loss + s.value_weight * critic_loss, wiring.optimizer(s, epsilon=1e-4))
    passes = rl.Epochs(step, epochs=epochs, minibatches=minibatches)
    # On a solved task, advantages are the critic's noise. The floor and Adam's epsilon keep that from full steps.
    learner = rl.Advantages(n.critic, passes, gamma=s.gamma, lam=s.lam, min_std=0.1 if s.normalize else 0.0)
    actor = rl.actors.Sample(n.policy, record=("log_prob",))
    return wiring.on_policy(rl.Agent(spaces=n.features, networks=n.examples, actor=actor, learner=learner), s, n.torso)
