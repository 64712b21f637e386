"""The groups of keywords that recipes share: one name for one thing."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import haiku as hk
import jax.numpy as jnp
import optax

from jaxrl.core import Objective, Spaces
from jaxrl.core.network import PRECISIONS
from jaxrl.networks.heads import HaikuFunction, stochastic_policy
from jaxrl.networks.mlp import ACTIVATIONS, MLP
from jaxrl.networks.recurrent import Dilated
from jaxrl.networks.residual import Residual
from jaxrl.settings.keywords import Keywords, count, duration, part, setting


class Common(Keywords):
    """The keywords that `networks` and `optimizer` read. Every other group has them too."""

    hidden: tuple[int, ...] = setting(default=(256, 256), help="Widths of the hidden layers.", low=1, high=2**16)
    activation: str = setting(default="relu", help="Their activation.", choices=ACTIVATIONS)
    precision: str = setting(default="float32", help="The type that the networks multiply in.", choices=PRECISIONS)
    normalize: bool = setting(default=True, help="Standardize observations and scale rewards by running moments.")
    learning_rate: float = setting(default=3e-4, help="Adam's step size.", low=0, unless="optimizer")
    decay_steps: int = duration(
        default=0, help="Steps over which the learning rate falls to 5%; 0 keeps it constant.", unless="optimizer"
    )
    max_grad_norm: float | None = setting(
        default=None, help="Clip each gradient to this global norm.", low=1e-12, unless="optimizer"
    )
    critic_only: tuple[str, ...] = setting(default=(), help="Keys of a Dict observation that the policy never sees.")
    policy: Any = part(help="Your own policy: a Network or a Haiku function.")
    critic: Any = part(help="Your own critic: a Network or a Haiku function.")
    optimizer: optax.GradientTransformation | None = part(help="Your own optax optimizer, used for every loss.")
    policy_loss: Callable[[Any], Objective] | None = part(help="`lambda networks: objective` to train the policy.")
    critic_loss: Callable[[Any], Objective] | None = part(help="`lambda networks: objective` to train the critic.")

    def body(self) -> MLP:
        """The default policy's hidden layers."""
        return MLP(self.hidden, self.activation)

    def critic_body(self) -> MLP:
        """The default critic's hidden layers."""
        return self.body()

    def shaping(self, role: str) -> tuple[str, ...]:
        """The keywords that shape the default network of a role: "policy", "critic" or "value"."""
        return "hidden", "activation"

    def core(self) -> Callable[[], hk.RNNCore] | None:
        """Builds the recurrent core that policy and critic share, if they have one."""
        return None

    def reminders(self) -> tuple[str, ...]:
        """The keys that the networks' observations have beyond the environment's."""
        return ()


class Online(Common):
    """What the agents that learn from an environment share."""

    gamma: float = setting(default=0.99, help="The discount.", low=0, high=1)
    num_envs: int = count(default=1, help="Environments stepped together.")
    curiosity: bool = setting(default=False, help="Add a bonus for surprising transitions to the reward.")
    curiosity_model: str = setting(
        default="icm",
        help="What surprises: the effect of an action, or a rare observation.",
        choices=("icm", "rnd"),
        needs="curiosity",
    )
    curiosity_weight: float = setting(
        default=2e-3, help="The bonus for a step of average surprise.", low=0, needs="curiosity"
    )
    curiosity_rate: float = setting(
        default=1e-3, help="Adam's step size for the curiosity model.", low=0, needs="curiosity", unless="optimizer"
    )
    curiosity_size: int = count(
        default=256, help="The width of that model's hidden layers.", high=2**16, needs="curiosity"
    )


class Rollouts(Online):
    """What the agents that learn from fresh rollouts share, which is what `on_policy` reads."""

    horizon: int = count(default=256, help="Steps per environment between updates.")
    reward_clip: float | None = setting(
        default=None,
        help="A bound on scaled rewards, which can change the best action.",
        low=1e-12,
        needs="normalize",
    )


class Recurrent(Common):
    """The keywords of an agent that can have a recurrent core."""

    recurrent: str | None = setting(
        default=None,
        help="A core shared by policy and critic; in Python, also `lambda: hk.GRU(64)`.",
        choices=("lstm", "dilated"),
    )
    recurrent_size: int = count(default=64, help="The core's units.", high=2**14, needs="recurrent")

    def core(self) -> Callable[[], hk.RNNCore] | None:
        if self.recurrent == "dilated":
            return functools.partial(_dilated_lstm, self.recurrent_size)
        return functools.partial(hk.LSTM, self.recurrent_size) if self.recurrent == "lstm" else self.recurrent  # type: ignore[return-value]


def _dilated_lstm(size: int) -> hk.RNNCore:
    return Dilated(hk.LSTM(size), pool=jnp.sum)


class OnPolicy(Rollouts):
    """The keywords of an agent that learns a policy from fresh rollouts."""

    hidden: tuple[int, ...] = (64, 64)
    activation: str = "tanh"
    max_grad_norm: float | None = 0.5
    num_envs: int = 8
    lam: float = setting(default=0.95, help="GAE's lambda.", low=0, high=1)
    entropy: float = setting(default=0.0, help="The weight of the entropy bonus.", low=0)
    std: float = setting(default=0.6, help="A Gaussian policy's first deviation, in half-ranges.", low=1e-6)

    def body(self) -> MLP:
        return MLP(self.hidden, self.activation, gain=2**0.5)

    def policy_head(self, spaces: Spaces, body: MLP) -> HaikuFunction:
        """The default policy."""
        return stochastic_policy(spaces, body, std=self.std)


class Joint(OnPolicy, Recurrent):
    """`OnPolicy`, for an agent that trains policy and critic with one loss. They can then share a recurrent core."""

    value_weight: float = setting(default=0.5, help="The weight of the critic's loss.", low=0)


class OnPolicyQ(Rollouts, Recurrent):
    """The keywords of an agent that learns action values from fresh rollouts. Its layers have LayerNorm."""

    hidden: tuple[int, ...] = (64, 64)
    max_grad_norm: float | None = 10.0
    num_envs: int = 16
    horizon: int = 16
    lam: float = setting(default=0.65, help="The lambda of the returns.", low=0, high=1)

    def body(self) -> MLP:
        return MLP(self.hidden, self.activation, layer_norm=True)


class OffPolicy(Online, Recurrent):
    """The keywords of an agent that learns from replay, which `off_policy` reads."""

    batch_size: int = count(default=256, help="Transitions per gradient step.")
    capacity: int = count(default=1_000_000, help="Transitions that replay holds.", high=2**29)
    warmup: int = setting(default=1000, help="Steps of uniform actions before learning starts.", low=0, high=2**31 - 1)
    updates: int = count(default=1, help="Gradient steps per step of all the environments.")
    tau: float = setting(default=0.005, help="How far target networks move per update.", low=0, high=1)
    n_step: int = count(default=1, help="Rewards summed before bootstrapping.", high=100)
    prioritized: bool = setting(default=False, help="Replay transitions in proportion to their TD error.")
    layer_norm: bool = setting(default=False, help="Put LayerNorm in the critic.")
    hindsight: int = count(
        default=0, low=0, help="How many replayed steps get a goal that was reached later, for each that keeps its own."
    )
    data_fraction: float | None = setting(
        default=None, help="The share of each batch that comes from data, which then stays in replay.", low=0, high=1
    )
    sequence_length: int = count(default=16, help="If recurrent, the steps in each of a batch's windows.", high=2**14)
    burn_in: int = count(default=8, low=0, help="The steps before a window that renew its carry.", high=2**14)
    previous_action: bool = setting(default=False, help="Show the networks the action of the step before.")
    previous_reward: bool = setting(default=False, help="Show the networks the reward of the step before.")
    augment: str | None = setting(
        default=None,
        help="Shift images at random when they are replayed; in Python, also `lambda batch, key: batch` or a view.",
        choices=("shift",),
    )

    def critic_body(self) -> MLP:
        return MLP(self.hidden, self.activation, layer_norm=self.layer_norm)

    def shaping(self, role: str) -> tuple[str, ...]:
        return *super().shaping(role), *(() if role == "policy" else ("layer_norm",))

    def reminders(self) -> tuple[str, ...]:
        return tuple(key for key in ("previous_action", "previous_reward") if getattr(self, key))


class Soft(OffPolicy):
    """`OffPolicy`, for an agent whose values include the policy's entropy."""


class SoftNormed(Soft):
    """`Soft`, for an agent whose policy and critic both have LayerNorm, and widths of their own."""

    hidden: tuple[int, ...] = setting(default=(256, 256), help="Widths of the critic's layers.", low=1, high=2**16)
    policy_hidden: tuple[int, ...] = setting(default=(256, 256), help="Those of the policy's.", low=1, high=2**16)
    layer_norm: bool = setting(
        default=True, help="Put LayerNorm in both. Residual blocks always have it.", unless="residual"
    )
    residual: bool = setting(default=False, help="Make each width after the first the inside of a residual block.")

    def body(self) -> MLP:
        return dataclasses.replace(self.critic_body(), hidden=self.policy_hidden)

    def critic_body(self) -> MLP:
        return (Residual if self.residual else MLP)(self.hidden, self.activation, layer_norm=self.layer_norm)

    def shaping(self, role: str) -> tuple[str, ...]:
        return "policy_hidden" if role == "policy" else "hidden", "activation", "layer_norm", "residual"


class Offline(Common):
    """The keywords of an agent that learns from a data set, which `offline` reads."""

    batch_size: int = count(default=256, help="Transitions per gradient step.")


class OfflineQ(Offline):
    """`Offline`, for an agent with an ensemble of action-value critics."""

    gamma: float = setting(default=0.99, help="The discount.", low=0, high=1)
    critics: int = count(default=2, help="Members of the critic ensemble.", high=1024)
    tau: float = setting(default=0.005, help="How far target networks move per update.", low=0, high=1)
    layer_norm: bool = setting(default=False, help="Put LayerNorm in the critic.")

    def critic_body(self) -> MLP:
        return MLP(self.hidden, self.activation, layer_norm=self.layer_norm)

    def shaping(self, role: str) -> tuple[str, ...]:
        return *super().shaping(role), *(() if role == "policy" else ("layer_norm",))
