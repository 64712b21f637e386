"""A recipe's networks: the defaults that follow from the spaces, or the user's own."""

import dataclasses
import functools
import inspect
import logging
from collections.abc import Callable
from typing import Any

import haiku as hk
import jax
import numpy as np

from jaxrl.agents.actors import Encoded
from jaxrl.agents.normalize import Normalizer
from jaxrl.agents.settings import Settings
from jaxrl.core.agent import Actor
from jaxrl.core.apply import Apply
from jaxrl.core.errors import UsageError, unknown
from jaxrl.core.network import Network, Scalar
from jaxrl.core.objective import Objective
from jaxrl.core.spaces import ACTION_MASK, Range, Spaces
from jaxrl.core.transition import Transition
from jaxrl.core.types import Float, Tree
from jaxrl.networks import MLP, features, sampler
from jaxrl.networks.heads import HaikuFunction
from jaxrl.networks.images import has_images, unpadded
from jaxrl.networks.recurrent import CORES, initial_state
from jaxrl.objectives.encode import Encode, encode

logger = logging.getLogger("jaxrl")

Head = Callable[[Spaces, MLP], HaikuFunction]


class Networks:
    """What `policy_loss=` and `critic_loss=` are given.

    Attributes:
        policy: The policy, or soft Q-learning's sampler.
        critic: The critic, an ensemble in the off-policy recipes.
        target: The critic's target network.
        target_policy: The policy's.
        value: IQL's state-value network.
        alpha: The temperature, a number or a `Scalar`.
        beta: The coefficient of a KL penalty.
        settings: The recipe's keywords. A loss that discounts should take `settings.gamma`.
        torso: What policy and critic share, if anything: a convolutional network, a recurrent core, or both.
        features: The spaces whose observations policy and critic read: the torso's output, if there is one.
    """

    policy: Network
    critic: Network
    target: Network
    target_policy: Network
    value: Network
    alpha: Any
    beta: Scalar

    def __init__(
        self,
        spaces: Spaces,
        settings: Settings,
        *,
        policy: Head | None = None,
        critic: Head | None = None,
        value: Head | None = None,
        members: int | None = None,
        critic_spaces: Spaces | None = None,
        **numbers: Scalar | Float,
    ) -> None:
        self.spaces, self.settings = spaces, settings
        self.normalizer = Normalizer(spaces, robust=settings.obs_scaling == "robust")
        self.examples: list[tuple[Any, ...]] = [(x,) for x in numbers.values() if isinstance(x, Scalar)]
        vars(self).update(numbers)
        for role, head in {"policy": policy, "critic": critic}.items():
            for keyword in (role, f"{role}_loss"):
                if head is None and getattr(settings, keyword) is not None:
                    raise UsageError(f"{keyword} was given, but this agent has no {role}.")
        self._check_critic_only(critic_acts=policy in (None, sampler))

        self.torso: Network | None = None
        self._torso_carry: Callable[[int], Tree] | None = None
        own = {role: getattr(settings, role, None) for role in ("policy", "critic", "value")}
        could_share = policy and critic and not critic_spaces and has_images(self._visible(spaces))
        if getattr(settings, "recurrent", None) or (could_share and all(x is None for x in own.values())):
            spaces = self._add_torso()
        elif could_share and (settings.policy is None or settings.critic is None):
            role = next(role for role, x in own.items() if x is not None)
            _warn_of_no_torso(type(settings).__name__, role, repr(own[role]))
        self.features = spaces
        if policy:
            self.policy = self._add("policy", policy(self._visible(spaces), settings.body()), spaces)
            self.target_policy = self.policy.renamed("target_policy")
        if critic:
            spaces = critic_spaces or spaces
            self.critic = self._add("critic", critic(spaces, settings.critic_body()), spaces, members)
            self.target = self.critic.renamed("target")
        if value:
            self.value = self._add("value", value(spaces, settings.critic_body()), spaces)

    def policy_loss(self, default: Objective) -> Objective:
        """The user's loss for the policy, or else `default`."""
        return self.settings.policy_loss(self) if self.settings.policy_loss else default

    def critic_loss(self, default: Objective) -> Objective:
        """The user's loss for the critic, or else `default`."""
        return self.settings.critic_loss(self) if self.settings.critic_loss else default

    def encode(self, objective: Objective, *, train: bool = True) -> Objective:
        """`objective` on the torso's features, if there is a torso."""
        return Encode(self.torso, objective, train=train) if self.torso else objective

    def view(self, apply: Apply, batch: Transition) -> Transition:
        """The batch that the critic reads, for `Advantages`."""
        return encode(apply, batch, self.torso) if self.torso else batch

    def encoded(self, actor: Actor) -> Actor:
        """`actor` on the torso's features, if there is a torso."""
        return Encoded(actor, self.torso, torso_carry=self._torso_carry) if self.torso else actor

    @property
    def recurrent(self) -> bool:
        """Whether minibatches must keep whole sequences."""
        return self._torso_carry is not None

    def _add(self, role: str, default: HaikuFunction, spaces: Spaces, members: int | None = None) -> Network:
        own = getattr(self.settings, role)
        network = own if isinstance(own, Network) else Network(role, default if own is None else own, members)
        if self.settings.precision != "float32":
            network = dataclasses.replace(network, precision=self.settings.precision)
        if callable(network.fn) and not self.settings.pad_images and has_images(spaces):
            network = dataclasses.replace(network, fn=unpadded()(network.fn))
        takes_action = len(inspect.signature(default).parameters) == 3  # obs, action or noise, is_training
        self.examples.append((network, self._example(spaces), *([spaces.zero_action(2)] if takes_action else [])))
        return network

    def _example(self, spaces: Spaces) -> Tree:
        return Normalizer(spaces).obs({}, spaces.zero_obs(2)) if self.settings.normalize else spaces.zero_obs(2)

    def _add_torso(self) -> Spaces:
        """Returns the spaces of the heads: the features, beside the keys that bypass the torso."""
        visible, choice = self._visible(self.spaces), getattr(self.settings, "recurrent", None)
        bypass = [*self.settings.critic_only, *([ACTION_MASK] if self.spaces.masked else [])]

        def beside(encoded: Any, obs: Tree) -> Tree:
            named = encoded if isinstance(encoded, dict) else {"torso/features": encoded}
            return {key: obs[key] for key in bypass} | named if bypass else encoded

        def feed_forward(obs: Tree) -> Tree:
            return beside(features(visible, obs), obs)

        def recurrent(obs: Tree, carry: Tree) -> tuple[Tree, Tree]:
            body = self.settings.body()
            output, carry = core()(dataclasses.replace(body, hidden=body.hidden[:1])(features(visible, obs)), carry)
            return beside(output, obs), carry

        inputs = [self._example(self.spaces)]
        if choice:
            size = self.settings.recurrent_size  # type: ignore[attr-defined]
            core: Callable[[], hk.RNNCore] = choice if callable(choice) else functools.partial(CORES[choice], size)
            self._torso_carry = functools.partial(initial_state, core)
            inputs.append(self._torso_carry(2))
        layers: HaikuFunction = recurrent if choice else feed_forward
        layers = layers if self.settings.pad_images else unpadded()(layers)
        self.torso = torso = Network("torso", layers, precision=self.settings.precision)
        self.examples.append((torso, *inputs))
        output = jax.eval_shape(lambda: torso(torso.init(jax.random.key(0), *inputs), *inputs))
        output = output[0] if choice else output
        ranges = jax.tree.map(lambda x: Range(np.full(x.shape[1:], -np.inf), np.full(x.shape[1:], np.inf)), output)
        bypassed = {key: self.spaces.obs[key] for key in bypass}
        return dataclasses.replace(self.spaces, obs=ranges | bypassed if bypass else ranges)

    def _visible(self, spaces: Spaces) -> Spaces:
        if not self.settings.critic_only:
            return spaces
        obs = {key: leaf for key, leaf in spaces.obs.items() if key not in self.settings.critic_only}
        return dataclasses.replace(spaces, obs=obs)

    def _check_critic_only(self, *, critic_acts: bool) -> None:
        hidden, obs = self.settings.critic_only, self.spaces.obs
        if not hidden:
            return
        if not isinstance(obs, dict):
            raise UsageError("critic_only names keys of a Dict observation, and this observation is no Dict.")
        if critic_acts:
            raise UsageError("critic_only needs an agent whose critic does not choose the actions. Use sac or ppo.")
        if self.settings.policy is not None:
            raise UsageError("critic_only applies to the default policy. Yours gets every key: let it read its own.")
        for key in hidden:
            if key not in obs:
                raise unknown("observation key", key, obs)
        if set(obs) <= set(hidden) or (self.spaces.masked and ACTION_MASK in hidden):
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
