"""`categorical_sac` without an ingredient that no keyword removes."""

import optax

import jaxrl as rl


@rl.recipe
def squared(spaces: rl.Spaces) -> rl.Agent:
    """Critics of one value, with the squared loss. The layers, the unit norm and the reward scale stay."""
    s = rl.agents.categorical_sac.settings()
    return rl.agents.categorical_sac(
        spaces,
        critic=rl.networks.action_values(spaces, s.critic_body()),
        critic_loss=lambda n: rl.SoftTD(n.policy, n.critic, n.target, alpha=n.alpha, gamma=s.gamma),
        optimizer=optax.chain(rl.wiring.optimizer(s, halving_steps=s.halving_steps), rl.unit_norm()),
    )
