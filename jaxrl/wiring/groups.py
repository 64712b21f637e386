"""The groups of keywords that recipes share: one name for one thing."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import haiku as hk
import optax

from jaxrl.core import Objective, Spaces
from jaxrl.core.network import PRECISIONS
from jaxrl.errors import UsageError
from jaxrl.networks.heads import HaikuFunction, stochastic_policy
from jaxrl.networks.mlp import ACTIVATIONS, MLP
from jaxrl.networks.recurrent import CORES
from jaxrl.networks.residual import Residual
from jaxrl.settings.keywords import MOST_USED, Keywords, count, duration, part, setting


class Common(Keywords):
    """The keywords that `networks` and `optimizer` read. Every other group has them too."""

    hidden: tuple[int, ...] = setting(
        default=(256, 256), help="The widths of the hidden layers.", low=1, high=2**16, group=MOST_USED
    )
    activation: str = setting(
        default="relu", help="The activation function of the hidden layers.", choices=ACTIVATIONS, group="networks"
    )
    precision: str = setting(
        default="float32",
        help="The floating-point type of the networks' matrix products.",
        choices=PRECISIONS,
        group="networks",
    )
    normalize: bool = setting(
        default=True, help="Standardize observations and scale rewards by their running statistics.", group="networks"
    )
    learning_rate: float = setting(
        default=3e-4, help="The optimizer's learning rate.", low=0, unless="optimizer", group=MOST_USED
    )
    soap: bool = setting(
        default=False,
        help="Use the SOAP optimizer in place of Adam. It often needs far fewer updates, but is slow for layers that "
        "are much wider than the batch.",
        unless="optimizer",
        group="optimizer",
    )
    decay_steps: int = duration(
        default=0,
        help="The steps over which the learning rate falls to 5% of its first value, where it then stays. With 0 it is "
        "constant.",
        unless="optimizer",
        group="optimizer",
    )
    halving_steps: int = duration(
        default=0,
        help="The step at which the learning rate has halved: it is divided by 1 + step / halving_steps, which suits a "
        "run of any length. With 0 it is not divided.",
        unless="optimizer",
        group="optimizer",
    )
    averaging: float = setting(
        default=0.0,
        help="Evaluate and return a running average of the params, which is steadier than the latest ones. This is how "
        "far back it reaches, as a share of the run so far, such as 0.01. With 0 there is no average.",
        low=0,
        high=1,
        group="optimizer",
    )
    max_grad_norm: float | None = setting(
        default=None, help="Clip each gradient to this global norm.", low=1e-12, unless="optimizer", group="optimizer"
    )
    critic_only: tuple[str, ...] = setting(
        default=(),
        help="Keys of a Dict observation that only the critic sees. The policy can be called without them.",
        group="networks",
    )
    policy: Any = part(help="Your own policy: a Network or a Haiku function.")
    critic: Any = part(help="Your own critic: a Network or a Haiku function.")
    optimizer: optax.GradientTransformation | None = part(help="Your own optax optimizer, used for every loss.")
    policy_loss: Callable[[Any], Objective] | None = part(
        help="Your own loss for the policy, as `lambda networks: objective`."
    )
    critic_loss: Callable[[Any], Objective] | None = part(
        help="Your own loss for the critic, as `lambda networks: objective`."
    )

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

    gamma: float = setting(default=0.99, help="The discount factor.", low=0, high=1, group=MOST_USED)
    num_envs: int = count(default=1, help="The number of environments that are stepped together.", group=MOST_USED)
    curiosity: bool = setting(
        default=False, help="Add an intrinsic reward for surprising transitions.", group="curiosity"
    )
    curiosity_model: str = setting(
        default="icm",
        help="How surprise is measured: icm by the error in predicting an action's effect, and rnd by how rare an "
        "observation is.",
        choices=("icm", "rnd"),
        needs="curiosity",
        group="curiosity",
    )
    curiosity_weight: float = setting(
        default=2e-3,
        help="The intrinsic reward for a step of average surprise.",
        low=0,
        needs="curiosity",
        group="curiosity",
    )
    curiosity_rate: float = setting(
        default=1e-3,
        help="The curiosity model's learning rate. If you pass your own optimizer, the model uses that instead.",
        low=0,
        needs="curiosity",
        unless="optimizer",
        group="curiosity",
    )
    curiosity_size: int = count(
        default=256,
        help="The width of the curiosity model's hidden layers.",
        high=2**16,
        needs="curiosity",
        group="curiosity",
    )


class Rollouts(Online):
    """What the agents that learn from fresh rollouts share, which is what `on_policy` reads."""

    horizon: int = count(
        default=256, help="The length of a rollout: the steps that each environment takes between updates."
    )
    reward_clip: float | None = setting(
        default=None,
        help="Clip the scaled rewards to this size. Clipping can change which action is best.",
        low=1e-12,
        needs="normalize",
    )


class Recurrent(Common):
    """The keywords of an agent that can have a recurrent core."""

    recurrent: str | None = setting(
        default=None,
        help="Give the policy and the critic a shared recurrent core. dilated keeps ten states of an LSTM, and updates "
        "one at each step. min_gru is quicker than an LSTM. attention looks back 64 steps, or burn_in steps in an "
        "agent with replay. In Python it can also be a function such as `lambda: hk.GRU(64)`.",
        choices=tuple(CORES),
        group="memory",
    )
    recurrent_size: int = count(
        default=64, help="The number of units in the recurrent core.", high=2**14, needs="recurrent", group="memory"
    )

    def core(self) -> Callable[[], hk.RNNCore] | None:
        if isinstance(self.recurrent, str):
            return functools.partial(CORES[self.recurrent], self.recurrent_size)
        return self.recurrent


class OnPolicy(Rollouts):
    """The keywords of an agent that learns a policy from fresh rollouts."""

    hidden: tuple[int, ...] = (64, 64)
    activation: str = "tanh"
    max_grad_norm: float | None = 0.5
    num_envs: int = 8
    lam: float = setting(default=0.95, help="The lambda of generalized advantage estimation.", low=0, high=1)
    entropy: float = setting(default=0.0, help="The weight of the entropy bonus.", low=0)
    std: float = setting(
        default=0.6,
        help="The initial standard deviation of a Gaussian policy, where actions go from -1 to 1.",
        low=1e-6,
    )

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
    lam: float = setting(default=0.65, help="The lambda of the Q(lambda) returns.", low=0, high=1)

    def body(self) -> MLP:
        return MLP(self.hidden, self.activation, layer_norm=True)


class OffPolicy(Online, Recurrent):
    """The keywords of an agent that learns from replay, which `off_policy` reads."""

    batch_size: int = count(default=256, help="The number of transitions in each gradient step.", group="replay")
    capacity: int = count(
        default=1_000_000, help="The number of transitions that replay can hold.", high=2**29, group="replay"
    )
    warmup: int = setting(
        default=1000,
        help="The steps that are taken with uniformly random actions before learning starts.",
        low=0,
        high=2**31 - 1,
        group="replay",
    )
    updates: int = count(
        default=1,
        help="The gradient steps after each step of the environments.",
        group="replay",
    )
    tau: float = setting(
        default=0.005,
        help="The Polyak coefficient: the fraction by which a target network moves at each update.",
        low=0,
        high=1,
    )
    n_step: int = count(
        default=1,
        help="The number of rewards that a target sums before it bootstraps. There is no off-policy correction.",
        high=100,
        group="replay",
    )
    prioritized: bool = setting(
        default=False,
        help="Use prioritized replay, which samples transitions with a large TD error more often.",
        group="replay",
    )
    layer_norm: bool = setting(default=False, help="Use LayerNorm in the critic.", group="networks")
    hindsight: int = count(
        default=0,
        low=0,
        help="Use hindsight experience replay (HER), with this many relabeled transitions for each original one. 4 is "
        "usual, and 0 turns it off.",
        group="replay",
    )
    data_fraction: float | None = setting(
        default=None,
        help="Keep the recorded data in replay for the whole run, and draw this fraction of each batch from it.",
        low=0,
        high=1,
        group="replay",
    )
    sequence_length: int = count(
        default=16,
        help="The length of the sequences that a recurrent agent replays. A batch has batch_size / sequence_length of "
        "them, rounded up, and n-step returns stop at their ends.",
        high=2**14,
        group="memory",
    )
    burn_in: int = count(
        default=8,
        low=0,
        help="The steps before each sequence that are replayed only to warm up the recurrent state. Attention "
        "looks back this many steps.",
        high=2**14,
        group="memory",
    )
    previous_action: bool = setting(
        default=False,
        help="Add the previous action to the networks' input, as the key previous_action.",
        group="memory",
    )
    previous_reward: bool = setting(
        default=False,
        help="Add the previous reward to the networks' input, as the key previous_reward.",
        group="memory",
    )
    augment: str | None = setting(
        default=None,
        help="Shift replayed images at random, as DrQ does. In Python it can also be a view or a function `lambda "
        "batch, key: batch`.",
        choices=("shift",),
        group="replay",
    )

    def core(self) -> Callable[[], hk.RNNCore] | None:
        if self.recurrent != "attention":
            return super().core()
        if not self.burn_in:
            raise UsageError("With replay, attention looks back burn_in steps, and got burn_in=0. Give at least 1.")
        return functools.partial(CORES["attention"], self.recurrent_size, span=self.burn_in)  # A window holds no more.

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

    hidden: tuple[int, ...] = setting(
        default=(256, 256), help="The widths of the critic's hidden layers.", low=1, high=2**16, group=MOST_USED
    )
    policy_hidden: tuple[int, ...] = setting(
        default=(256, 256), help="The widths of the policy's hidden layers.", low=1, high=2**16, group="networks"
    )
    layer_norm: bool = setting(
        default=True,
        help="Use LayerNorm in the policy and the critic. Residual blocks always have it.",
        unless="residual",
        group="networks",
    )
    residual: bool = setting(
        default=False,
        help="Use residual blocks. The first width is that of their input and output, and each further width adds a "
        "block with that many hidden units.",
        group="networks",
    )

    def body(self) -> MLP:
        return dataclasses.replace(self.critic_body(), hidden=self.policy_hidden)

    def critic_body(self) -> MLP:
        return (Residual if self.residual else MLP)(self.hidden, self.activation, layer_norm=self.layer_norm)

    def shaping(self, role: str) -> tuple[str, ...]:
        return "policy_hidden" if role == "policy" else "hidden", "activation", "layer_norm", "residual"


class Offline(Common):
    """The keywords of an agent that learns from a data set, which `offline` reads."""

    batch_size: int = count(default=256, help="The number of transitions in each gradient step.")


class OfflineQ(Offline):
    """`Offline`, for an agent with an ensemble of action-value critics."""

    gamma: float = setting(default=0.99, help="The discount factor.", low=0, high=1, group=MOST_USED)
    critics: int = count(default=2, help="The number of critics in the ensemble.", high=1024)
    tau: float = setting(
        default=0.005,
        help="The Polyak coefficient: the fraction by which a target network moves at each update.",
        low=0,
        high=1,
    )
    layer_norm: bool = setting(default=False, help="Use LayerNorm in the critic.", group="networks")

    def critic_body(self) -> MLP:
        return MLP(self.hidden, self.activation, layer_norm=self.layer_norm)

    def shaping(self, role: str) -> tuple[str, ...]:
        return *super().shaping(role), *(() if role == "policy" else ("layer_norm",))
