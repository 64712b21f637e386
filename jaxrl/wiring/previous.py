"""Shows an agent its previous action and reward, as more keys of the observation."""

import dataclasses
from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.actors import Act, Wrapper
from jaxrl.core import Agent, Apply, Range, Spaces, Transition, Tree, View, select_rows
from jaxrl.core.agent import LastReward
from jaxrl.errors import UsageError
from jaxrl.learners.windows import Recent
from jaxrl.networks.inputs import action_features
from jaxrl.text.reprs import call

ACTION, REWARD = "previous_action", "previous_reward"


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Reminded(Spaces):
    """The spaces `bare`, with more `keys` in the observation. One that is no dict of names goes beside them."""

    bare: Spaces
    keys: tuple[str, ...]

    def joined(self, obs: Tree, action: Array, reward: Array) -> dict[str, Tree]:
        """The observation that the networks read. A discrete `action` must be one-hot."""
        more = {ACTION: action, REWARD: reward}
        return _named(obs) | {key: more[key] for key in self.keys}

    def code(self, action: Tree) -> Array:
        """`[B, ...]` actions as `[B, features]`."""
        return action_features(self, action).astype(jnp.float32)


def reminded(spaces: Spaces, keys: tuple[str, ...]) -> Spaces:
    """The spaces to build networks for, if they are to read these keys."""
    if not keys:
        return spaces
    if taken := set(keys) & set(_named(spaces.obs)):
        raise UsageError(f"The observation has {taken.pop()} already, so leave that keyword out.")
    if REWARD in keys and spaces.agents:
        raise UsageError(f"{REWARD} does not apply to a team. Leave it out.")
    shapes: dict[str, tuple[int, ...]] = {ACTION: (spaces.action_size + sum(spaces.choices),), REWARD: ()}
    more = {key: Range(np.full(shapes[key], -np.inf), np.full(shapes[key], np.inf)) for key in keys}
    fields: dict[str, Tree] = {x.name: getattr(spaces, x.name) for x in dataclasses.fields(Spaces)}
    fields["obs"] = _named(spaces.obs) | more
    return Reminded(**fields, bare=spaces, keys=keys)


def with_previous(agent: Agent) -> Agent:
    """An agent that was built for `reminded` spaces, acting and learning in the environment's own."""
    spaces = agent.spaces
    if not isinstance(spaces, Reminded):
        raise UsageError(f"{ACTION} and {REWARD} need an agent that was built for the features of wiring.networks.")
    learner = Reminding(agent.learner, steps=1, spaces=spaces, name="previous")
    return dataclasses.replace(agent, spaces=spaces.bare, actor=Reminds(agent.actor, spaces), learner=learner)


def _named(obs: Tree) -> dict[str, Tree]:
    return obs if isinstance(obs, dict) and isinstance(next(iter(obs)), str) else {"observation": obs}


class Reminds(Wrapper):
    """Both are 0 at an episode's first step."""

    spaces: Reminded

    @property
    def recurrent(self) -> bool:
        return True

    def initial_carry(self, n: int) -> Tree:
        action = jnp.zeros((n, self.spaces.action_size + sum(self.spaces.choices)), jnp.float32)
        reward = LastReward(jnp.zeros(n, jnp.float32)) if REWARD in self.spaces.keys else None
        return {"action": action, "reward": reward, "actor": self.actor.initial_carry(n)}

    def act(self, apply: Apply, step: Array, obs: Tree, carry: Tree, key: Array, *, greedy: bool) -> Act:
        obs = self.spaces.joined(obs, carry["action"], carry["reward"] and carry["reward"].value)
        action, inner, extras = self.actor.act(apply, step, obs, carry["actor"], key, greedy=greedy)
        return action, carry | {"action": self.spaces.code(action), "actor": inner}, extras


class Reminding(Recent):
    """Takes them from the trajectory, so recorded data needs no more columns."""

    _: KW_ONLY
    spaces: Reminded

    def __repr__(self) -> str:
        return call("WithPrevious", *self.spaces.keys, learner=self.learner)

    def _view(self, path: Transition) -> Transition:
        taken = self.spaces.code(path.flatten().action).reshape(*path.shape, -1), path.reward.astype(jnp.float32)
        before = select_rows(path.mask & ~path.ended, taken, jax.tree.map(jnp.zeros_like, taken))
        obs = self.spaces.joined(path[1:].obs, *(x[:-1] for x in before))
        return path[1:].replace(obs=obs, next_obs=self.spaces.joined(path[1:].next_obs, *(x[1:] for x in taken)))


class PreviousRewards(View):
    """Brings the previous rewards in the observations up to date, after a view that changes rewards."""

    @property
    def before(self) -> int:
        return 1

    def __call__(self, apply: Apply, batch: Transition, key: Array) -> Transition:
        earlier, steps = batch[:-1], batch[1:]
        previous = jnp.where(earlier.mask, earlier.reward, steps.obs[REWARD])
        return steps.replace(obs=steps.obs | {REWARD: previous}, next_obs=steps.next_obs | {REWARD: steps.reward})
