"""REDQ, DroQ, TQC and CrossQ: `sac` with another critic or another loss for it."""

import dataclasses
import functools
from typing import Any

import jaxrl as rl
from jaxrl import setting, wiring

sac: Any = rl.agents.sac  # type: ignore[has-type]  # mypy reads this while `agents` is half imported.

PUBLISHED = {
    "hidden": (256, 256),
    "learning_rate": 3e-4,
    "batch_size": 256,
    "updates": 1,
    "tau": 0.005,
    "layer_norm": False,
    "alpha": 1.0,
}
"""SAC as its paper ran it, which is where the papers below start from."""

MANY_UPDATES = PUBLISHED | {"reduce": "mean", "updates": 20, "policy_delay": 20}


class Variant(wiring.Soft):
    """The keywords that all four add to those of `sac`."""

    dropout: float = setting(0.0, "The critic's dropout rate.", low=0, high=0.99, unless="critic", group="networks")

    def critic_body(self) -> rl.networks.MLP:
        return rl.networks.MLP(self.hidden, self.activation, dropout=self.dropout, layer_norm=self.layer_norm)


class BatchNormed(Variant):
    """`Variant`, with BatchNorm, and a policy that can be narrower than the critic."""

    policy_hidden: tuple[int, ...] | None = setting(
        None, "The widths of the policy's hidden layers, if not those of hidden.", low=1, high=2**16, group="networks"
    )
    policy_batch_norm: bool = setting(True, "Use BatchNorm in the policy as well as the critic.", group="networks")
    renorm_after: int | None = setting(
        100_000,
        "The number of a network's updates after which its BatchNorm becomes batch renormalization. With None it never "
        "does.",
        low=0,
        high=2**31 - 1,
        group="networks",
    )

    def critic_body(self) -> rl.networks.MLP:
        return dataclasses.replace(self.body(), dropout=self.dropout, batch_norm=True, renorm_after=self.renorm_after)

    def policy_head(self, spaces: rl.Spaces, body: rl.networks.MLP) -> Any:
        """The default policy. `body` has no BatchNorm of its own, since it also comes before a recurrent core."""
        hidden = body.hidden if self.policy_hidden is None else self.policy_hidden
        body = dataclasses.replace(body, batch_norm=self.policy_batch_norm, renorm_after=self.renorm_after)
        return rl.networks.squashed_policy(spaces, dataclasses.replace(body, hidden=hidden))

    def shaping(self, role: str) -> tuple[str, ...]:
        if role != "policy":
            return *super().shaping(role), "renorm_after"
        shared = ["hidden"] * (self.policy_hidden is None) + ["renorm_after"] * self.policy_batch_norm
        return "activation", "policy_hidden", "policy_batch_norm", *shared


@rl.recipe(extends=sac, defaults=MANY_UPDATES | {"critics": 10})
def redq(
    spaces: rl.Spaces,
    s: Variant,
    *,
    subset: int | None = setting(
        2, "The target takes the minimum over this many critics, chosen at random.", low=1, high=2**20
    ),
) -> rl.Agent:
    """REDQ (Chen et al. 2021): SAC with 20 updates per step, and targets from a random pair of its 10 critics."""
    n = soft_networks(spaces, s)
    td = rl.SoftTD(n.policy, n.critic, n.target, alpha=n.alpha, gamma=s.gamma, subset=subset)
    return soft_agent(n, n.critic_loss(td, "gamma", "subset"), rl.Polyak(n.critic, n.target, tau=s.tau))


@rl.recipe(extends=sac, defaults=MANY_UPDATES | {"dropout": 0.01, "layer_norm": True})
def droq(spaces: rl.Spaces, s: Variant) -> rl.Agent:
    """DroQ (Hiraoka et al. 2022): SAC with 20 updates per step, and with dropout and LayerNorm in its critics."""
    n = soft_networks(spaces, s)
    td = rl.SoftTD(n.policy, n.critic, n.target, alpha=n.alpha, gamma=s.gamma)
    return soft_agent(n, n.critic_loss(td, "gamma"), rl.Polyak(n.critic, n.target, tau=s.tau))


@rl.recipe(extends=sac, takes="bounded", defaults=PUBLISHED | {"critics": 5, "reduce": "mean"})
def tqc(
    spaces: rl.Spaces,
    s: Variant,
    *,
    quantiles: int = setting(25, "The number of quantiles that each critic predicts.", low=1, high=1024),
    drop: int = setting(2, "How many of the highest target quantiles to drop, per critic.", low=0, high=2**20),
) -> rl.Agent:
    """TQC (Kuznetsov et al. 2020): SAC with quantile critics, whose highest quantiles are dropped from the target."""
    if s.critic and s.critic_loss:
        wiring.ignores("quantiles", since="the critic and its loss are your own")
    n = soft_networks(spaces, s, quantiles=quantiles)
    td = rl.QuantileTD(n.policy, n.critic, n.target, alpha=n.alpha, gamma=s.gamma, drop=drop)
    return soft_agent(n, n.critic_loss(td, "gamma", "drop"), rl.Polyak(n.critic, n.target, tau=s.tau))


@rl.recipe(
    extends=sac, takes="bounded", defaults=PUBLISHED | {"learning_rate": 1e-3, "momentum": 0.5, "policy_delay": 3}
)
def crossq(spaces: rl.Spaces, s: BatchNormed) -> rl.Agent:
    """CrossQ (Bhatt et al. 2024): SAC with BatchNorm and no target network.

    The paper's critics are eight times as wide as these, which needs an accelerator. For its settings, pass
    `hidden=(2048, 2048)`, `policy_hidden=(256, 256)`, `warmup=5000` and `normalize=False`.
    """
    wiring.ignores("tau", "layer_norm", since="BatchNorm takes the place of LayerNorm and of a target network")
    n = soft_networks(spaces, s, policy=s.policy_head)
    return soft_agent(n, n.critic_loss(rl.CrossTD(n.policy, n.critic, alpha=n.alpha, gamma=s.gamma), "gamma"))


def soft_networks(spaces: rl.Spaces, s: Any, *, policy: Any = None, quantiles: int = 0) -> wiring.Networks:
    """The policy, the critics and the temperature of `sac`."""
    policy = policy or (rl.networks.stochastic_policy if spaces.discrete else rl.networks.squashed_policy)
    critic = functools.partial(rl.networks.action_values, quantiles=quantiles)
    temperature = rl.Scalar("alpha", s.alpha) if s.learn_alpha else s.alpha
    return wiring.networks(spaces, s, policy=policy, critic=critic, members=s.critics, alpha=temperature)


def soft_agent(n: wiring.Networks, critic_loss: rl.Objective, *follow: rl.Learner) -> rl.Agent:
    """The rest of `sac`, around a loss for the critic and the learner that moves its target, if it has one."""
    s = n.settings
    reduce = {"minimum": rl.minimum, "mean": rl.mean}.get(s.reduce, s.reduce)
    policy_loss = n.policy_loss(rl.SoftPG(n.policy, n.critic, alpha=n.alpha, reduce=reduce), "reduce")
    if isinstance(s.reduce, str) and (n.critic.members or 1) == 1:
        wiring.ignores("reduce", since="there is one critic")
    if s.learn_alpha:
        policy_loss += rl.Temperature(n.policy, n.alpha, target_entropy=s.target_entropy)

    adam = wiring.optimizer(s, momentum=s.momentum)
    improve = rl.Every(rl.Minimize(n.encode(policy_loss, train=False), adam), period=s.policy_delay)
    learner = rl.Chain(rl.Minimize(critic_loss, adam), improve, *follow)
    agent = rl.Agent(spaces=n.features, networks=n.examples, actor=rl.actors.Sample(n.policy), learner=learner)
    return wiring.off_policy(agent, s, n.torso, entropy=rl.SoftTD(n.policy, n.critic, n.target).entropy)
