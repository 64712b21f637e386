"""A recipe's networks: the defaults that follow from the spaces, or the user's own."""

import dataclasses
import functools
import inspect
import logging
from collections.abc import Callable
from typing import Any

import haiku as hk
import jax

from jaxrl.core import ACTION_MASK, Apply, Float, Network, Objective, Scalar, Spaces, TrainState, Transition
from jaxrl.errors import UsageError, unknown
from jaxrl.networks import MLP, sampler
from jaxrl.networks.heads import HaikuFunction
from jaxrl.networks.images import has_images
from jaxrl.objectives.encode import encode, encoded
from jaxrl.wiring.declarations import ignores
from jaxrl.wiring.groups import Common
from jaxrl.wiring.idle import declare_idle
from jaxrl.wiring.own_losses import own_or_default
from jaxrl.wiring.own_networks import OwnNetwork, masking
from jaxrl.wiring.previous import reminded
from jaxrl.wiring.torsos import Torso, torso, without

logger = logging.getLogger("jaxrl")

Head = Callable[[Spaces, MLP], HaikuFunction]

_ABSENT: Any = None


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Networks:
    """A record of a recipe's networks, which `policy_loss=` and `critic_loss=` are given. Those it lacks are None.

    Attributes:
        settings: The recipe's keywords. A loss that discounts should take `settings.gamma`.
        spaces: The environment's.
        features: The spaces whose observations policy and critic read: the torso's output, if there is one.
        examples: The `networks` of an `Agent`, all but the torso.
        torso: What policy and critic share: a convolutional network, a recurrent core, or both.
        policy: The policy, or soft Q-learning's sampler.
        target_policy: The policy's target network.
        critic: The critic, an ensemble in the off-policy recipes.
        target: The critic's target network.
        value: IQL's state-value network.
        alpha: The temperature, a number or a `Scalar`.
        beta: The coefficient of a KL penalty.
    """

    settings: Any
    spaces: Spaces
    features: Spaces
    examples: list[tuple[Any, ...]]
    torso: Torso | None = None
    policy: Network = _ABSENT
    target_policy: Network = _ABSENT
    critic: Network = _ABSENT
    target: Network = _ABSENT
    value: Network = _ABSENT
    alpha: Any = None
    beta: Scalar = _ABSENT

    def policy_loss(self, default: Objective, *keywords: str) -> Objective:
        """The user's loss for the policy, or else `default`.

        `keywords` are those that act only through this loss. One that the user's loss does not follow is refused.
        """
        return own_or_default(self, "policy_loss", default, keywords)

    def critic_loss(self, default: Objective, *keywords: str) -> Objective:
        """`policy_loss`, for the critic."""
        return own_or_default(self, "critic_loss", default, keywords)

    def encode(self, objective: Objective, *, train: bool = True) -> Objective:
        """`objective` on the torso's features, if there is a torso. An encoded term stays as it is."""
        return encoded(self.torso, objective, train=train) if self.torso else objective

    def view(self, apply: Apply, batch: Transition) -> Transition:
        """`batch` with the torso's features for observations, if there is a torso."""
        return encode(apply, batch, self.torso) if self.torso else batch

    def encoded(self, train_state: TrainState, batch: Transition) -> Transition:
        """`view`, for a `Rewrite`."""
        return self.view(Apply(train_state.params, train_state.state, jax.random.key(0)), batch)


def networks(
    spaces: Spaces,
    s: Common,
    *,
    policy: Head | None = None,
    critic: Head | None = None,
    value: Head | None = None,
    members: int | None = None,
    critic_spaces: Spaces | None = None,
    core: Callable[[], hk.RNNCore] | None = None,
    alpha: Scalar | Float | None = None,
    beta: Scalar | None = None,
) -> Networks:
    """The networks that the keywords ask for. Policy and critic share a torso if they have images or a core.

    Args:
        spaces: The environment's.
        s: The recipe's keywords. Its `policy`, `critic` and `value` replace the heads that are given here.
        policy: `spaces, body -> Haiku function`, as the heads in `rl.networks` are. The function takes the
            observation. If it declares another input besides `is_training`, that has the shape of an action.
        critic: The same for the critic.
        value: The same for a second critic, of states.
        members: The size of the critic's ensemble.
        critic_spaces: What the critic reads, if that is not the observation.
        core: Builds a recurrent core, in place of the one that `s` asks for.
        alpha: A temperature, which becomes one of the agent's networks if it is a `Scalar`.
        beta: The coefficient of a KL penalty.
    """
    heads = {"policy": policy, "critic": critic, "value": value}
    for keyword in ("policy", "critic", "policy_loss", "critic_loss"):
        if heads[role := keyword.removesuffix("_loss")] is None and getattr(s, keyword) is not None:
            raise UsageError(f"{keyword} was given, but this agent has no {role}.")
    _check_critic_only(spaces, s, critic_acts=policy in (None, sampler))

    own = {role: x for role in heads if (x := getattr(s, role, None)) is not None}
    for role, x in own.items():
        if isinstance(x, Network) and x.name in ("target", "target_policy"):
            raise UsageError(f"Your {role} is named {x.name!r}, and a target network would overwrite it. Rename it.")
    seen = reminded(spaces, s.reminders())
    could_share = policy and critic and not critic_spaces and has_images(without(spaces, s.critic_only))
    shared = None
    if (core := core or s.core()) or (could_share and not own):
        body = dataclasses.replace(s.body(), hidden=s.hidden[:1])
        shared = torso(seen, core, body=body, bypass=s.critic_only, precision=s.precision)
    elif could_share and (s.policy is None or s.critic is None):
        _warn_of_no_torso(type(s).__name__, *next((role, repr(x)) for role, x in own.items()))
    features = shared.features if shared else seen
    declare_idle(s, spaces, [role for role, head in heads.items() if head], own, recurrent=bool(core))
    if members and isinstance(s.critic, Network) and members != (s.critic.members or 1):
        ignores("critics", since="your critic is a Network, which has its own number of members")

    named: dict[str, Any] = {"alpha": alpha, "beta": beta}
    examples: list[tuple[Any, ...]] = [(x,) for x in named.values() if isinstance(x, Scalar)]

    def add(role: str, default: HaikuFunction, given: Spaces, members: int | None = None) -> Network:
        network = own.get(role, default)
        if not isinstance(network, Network):  # A head without params can still train a torso.
            network = (OwnNetwork if role in own and not shared else Network)(role, network, members)
        if role in own and spaces.masked and role == ("policy" if policy else "critic"):
            network = masking(network, spaces, trusted=isinstance(own[role], Network))
        if s.precision != "float32":
            network = dataclasses.replace(network, precision=s.precision)
        examples.append((network, given.zero_obs(2), *([given.zero_action(2)] if _takes_action(default) else [])))
        return named.setdefault(role, network)

    if policy:
        head = policy(without(features, s.critic_only), s.body())
        named["target_policy"] = add("policy", head, features).renamed("target_policy")
    read = critic_spaces or features
    if critic:
        named["target"] = add("critic", critic(read, s.critic_body()), read, members).renamed("target")
    if value:
        add("value", value(read, s.critic_body()), read)
    return Networks(settings=s, spaces=spaces, features=features, examples=examples, torso=shared, **named)


def _takes_action(head: HaikuFunction) -> bool:
    """Whether it declares an input after the observation, other than `is_training`."""
    _, *others = inspect.signature(head).parameters.values()
    return any(x.name != "is_training" and x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD) for x in others)


def _check_critic_only(spaces: Spaces, s: Common, *, critic_acts: bool) -> None:
    hidden, obs = s.critic_only, spaces.obs
    if not hidden:
        return
    if not isinstance(obs, dict):
        raise UsageError("critic_only names keys of a Dict observation, and this observation is no Dict.")
    if critic_acts:
        raise UsageError("critic_only needs an agent whose critic does not choose the actions. Use sac or ppo.")
    if s.policy is not None:
        raise UsageError("critic_only applies to the default policy. Yours gets every key: let it read its own.")
    for key in hidden:
        if key not in obs:
            raise unknown("observation key", key, obs)
    if set(obs) <= set(hidden) or (spaces.masked and ACTION_MASK in hidden):
        raise UsageError(f"critic_only={hidden} hides too much: the policy needs an input, and any action mask.")


@functools.cache
def _warn_of_no_torso(recipe: str, role: str, network: str) -> None:
    """Once for each recipe and network, since a sweep builds its agent many times."""
    logger.warning(
        "With your own %s there is no shared torso: it gets the images themselves, and each default network learns "
        "convolutions of its own. Call rl.networks.features(spaces, obs) in it to convolve them too. To keep the "
        "torso, leave %s= out; to choose both networks, and end this warning, give policy= and critic=.",
        role,
        role,
    )
