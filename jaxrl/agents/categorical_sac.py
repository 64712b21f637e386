"""Soft actor-critic whose critics classify the return."""

import functools

import optax

import jaxrl as rl
from jaxrl import setting, wiring

SIZES = {"hidden": (128, 128), "policy_hidden": (128, 128), "num_envs": 8, "batch_size": 128, "warmup": 5000}
RATES = {"soap": True, "learning_rate": 2e-3, "halving_steps": 800_000, "tau": 0.05, "averaging": 0.01}


@rl.recipe(takes="bounded", defaults=SIZES | RATES)
def categorical_sac(
    spaces: rl.Spaces,
    s: wiring.SoftNormed,
    *,
    atoms: int = setting(
        48, "The number of atoms in each critic's histogram of returns.", low=11, high=1024, unless="critic"
    ),
    alpha: float = setting(
        0.01,
        "The entropy temperature, or its initial value if it is learned. Rewards are scaled so that the largest "
        "return is 4.",
        low=0,
    ),
    learn_alpha: bool = setting(True, "Learn the temperature, so that the policy's entropy approaches target_entropy."),
    target_entropy: float | None = setting(
        None,
        "The entropy to aim for, in nats. By default it is -1 for each continuous action dimension.",
        needs="learn_alpha",
    ),
    critics: int = setting(2, "The number of critics in the ensemble.", low=1, high=1024),
    policy_delay: int = setting(2, "Critic updates per policy update.", low=1, high=2**20),
    unit_norm: bool = setting(
        False,
        "Rescale each unit's weights to length 1 after every update, as XQC does. It applies only to the default "
        "networks.",
        unless="optimizer",
    ),
) -> rl.Agent:
    """SAC with categorical critics in normalized networks, in the line of XQC, SimbaV2 and FlashSAC.

    Its critics predict a histogram of returns from -5 to 5, and learn by cross-entropy. You give no reward scale:
    rewards are scaled so that the largest discounted return so far, the metric `peak_return`, becomes 4. The peak
    also grows while the targets do not fit the atoms. That needs a `gamma` below 1. The peak never falls, so one huge
    reward shrinks all the others.

    The defaults aim at the most return for a second on a CPU with a fast simulator: small networks with LayerNorm, the
    SOAP optimizer, and one update for eight steps. The rate decays without needing to know the run's length, and the
    trained policy is an average of the recent ones. Where steps are expensive, set `num_envs=1`.

    Your own critic must return an `rl.Histogram` that spans at least -5 to 5. For `unit_norm` with your own optimizer,
    chain `rl.unit_norm()` after it.
    """
    head = functools.partial(rl.networks.histogram_values, atoms=atoms, low=-5, high=5)
    temperature = rl.Scalar("alpha", alpha) if learn_alpha else alpha
    n = wiring.networks(spaces, s, policy=rl.networks.squashed_policy, critic=head, members=critics, alpha=temperature)

    # Z -> r + gamma * (Z_target - alpha * log pi), for the target critic with the lowest mean.
    td = rl.CategoricalTD(n.policy, n.critic, n.target, alpha=n.alpha, gamma=s.gamma)

    # The policy maximizes min E[Z] - alpha * log pi, and alpha steers its entropy toward the target.
    policy_loss = n.policy_loss(rl.SoftPG(n.policy, n.critic, alpha=n.alpha))
    if learn_alpha:
        policy_loss += rl.Temperature(n.policy, n.alpha, target_entropy=target_entropy)

    if s.policy and s.critic:
        wiring.ignores("unit_norm", since="both networks are your own")

    def optimizer(own_network: object) -> optax.GradientTransformation:
        keeps_norm = unit_norm and not own_network
        return wiring.optimizer(s, then=rl.unit_norm() if keeps_norm else None)

    learner = rl.Chain(
        rl.Minimize(n.critic_loss(td, "gamma"), optimizer(s.critic)),
        rl.Every(rl.Minimize(n.encode(policy_loss, train=False), optimizer(s.policy)), period=policy_delay),
        rl.Polyak(n.critic, n.target, tau=s.tau),
    )
    agent = rl.Agent(spaces=n.features, networks=n.examples, actor=rl.actors.Sample(n.policy), learner=learner)
    return wiring.off_policy(agent, s, n.torso, entropy=td.entropy, return_bound=4.0)
