"""An agent's view of a team's joint environment: each member is one more row of the batch."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import (
    ACTION_MASK,
    STATE,
    Agent,
    Metrics,
    Params,
    Spaces,
    State,
    TrainState,
    Transition,
    Tree,
    select_rows,
)
from jaxrl.envs.env import Env
from jaxrl.envs.teams.layout import GLOBAL, OWN, PRESENT, REPORT, REWARD, SIGNALS, TERMINATED
from jaxrl.envs.teams.team import Team
from jaxrl.errors import UsageError


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JointAgent(Agent):
    """`member`, acting and learning for all `size` agents of each copy. Carries and extras are `[n, size, ...]`.

    With `blank_state` it is given zeros for the global state, which will do for a policy that never reads it.
    """

    member: Agent
    size: int
    blank_state: bool

    def init(self, key: Array) -> TrainState:
        return self.member.init(key)

    def initial_carry(self, n: int) -> Tree:
        return self._by_copy(self.member.initial_carry(n * self.size))

    def act(
        self, params: Params, state: State, step: Array, obs: Tree, carry: Tree, key: Array, *, greedy: bool = False
    ) -> tuple[Tree, Tree, dict[str, Tree]]:
        seen, carry = _as_rows((self._seen(obs), carry), 0)
        action, carry, extras = self.member.act(params, state, step, seen, carry, key, greedy=greedy)
        carry = self.member.reset_carry(carry, obs[REPORT][..., PRESENT].ravel() == 0)  # Who joins starts afresh.
        joint = jax.eval_shape(lambda: self.spaces.zero_action(len(obs[REPORT])))
        return jax.tree.map(lambda x, like: x.reshape(like.shape), action, joint), *self._by_copy((carry, extras))

    def update(self, train_state: TrainState, trajectory: Transition, key: Array) -> tuple[TrainState, Metrics]:
        return self.member.update(train_state, self.split(trajectory), key)

    def split(self, joint: Transition) -> Transition:
        """A `[T, n]` joint trajectory as `[T, n * size]`. Steps of absent agents are masked, and count as truncated."""
        before, after = joint.obs[REPORT], joint.next_obs[REPORT]
        acted = before[..., PRESENT] != 0
        terminated = acted & (after[..., TERMINATED] != 0)
        truncated = ~terminated & (~acted | (after[..., PRESENT] == 0) | joint.ended[..., None])
        reward = select_rows(acted, after[..., REWARD], jnp.zeros(acted.shape, joint.reward.dtype))
        columns = enumerate(self.spaces.signals, SIGNALS)
        signals = {name: jnp.where(acted, after[..., i], 0).astype(reward.dtype) for i, name in columns}
        one = jax.eval_shape(lambda: self.member.spaces.zero_action(1))
        action = jax.tree.map(lambda x, like: x.reshape(*acted.shape, *like.shape[1:]), joint.action, one)
        obs, next_obs = self._seen(joint.obs), self._seen(joint.next_obs)
        rows = Transition(
            obs, action, reward, next_obs, terminated, truncated, joint.extras | signals | {"mask": acted}
        )
        return _as_rows(rows, 1)

    @property
    def rows(self) -> int:
        return self.member.rows

    @functools.cached_property
    def shapes(self) -> tuple[TrainState, Transition]:
        def trajectory(now: TrainState) -> Transition:
            obs, no = self.spaces.zero_obs(self.num_envs), jnp.zeros(self.num_envs, bool)
            carry = self.initial_carry(self.num_envs)
            action, _, extras = self.act(now.params, now.state, now.step, obs, carry, jax.random.key(0))
            extras |= dict.fromkeys(self.spaces.signals, jnp.zeros(self.num_envs))
            step = Transition(obs, action, jnp.zeros(self.num_envs), obs, no, no, extras)
            return jax.tree.map(lambda x: jnp.zeros((self.horizon, *x.shape), x.dtype), step)

        return self.member.shapes[0], jax.eval_shape(trajectory, self.member.shapes[0])

    def _seen(self, obs: Tree) -> Tree:
        """What each member observes, with an axis of members after the batch axes."""
        seen = obs[OWN] | {ACTION_MASK: obs[ACTION_MASK]} if self.member.spaces.masked else obs[OWN]
        if not self.member.spaces.shows_state:
            return seen
        axis = obs[REPORT].ndim - 2
        state = self.member.spaces.zero_obs(len(obs[REPORT]))[STATE] if self.blank_state else obs.get(GLOBAL, obs[OWN])
        state = jax.tree.map(lambda x: jnp.repeat(jnp.expand_dims(x, axis), self.size, axis), state)
        return (seen if isinstance(seen, dict) else {"observation": seen}) | {STATE: state}

    def _by_copy(self, rows: Tree) -> Tree:
        return jax.tree.map(lambda x: x.reshape(len(x) // self.size, self.size, *x.shape[1:]), rows)


def joined(agent: Agent, env: Env, *, learning: bool = True) -> tuple[Agent, Any]:
    """What the loop runs for an agent in an environment: for a team, their joint forms, and otherwise themselves."""
    if not isinstance(env, Team):
        return agent, env
    blank = not learning and _only_critic_reads_state(agent)
    joint = env.joint(agent.spaces.shows_state and not blank)
    fields = {x.name: getattr(agent, x.name) for x in dataclasses.fields(Agent)}
    fields["spaces"] = joint.spaces
    return JointAgent(**fields, member=agent, size=len(env.agents), blank_state=blank), joint


def spaces_for(agent: Agent, env: Env, *, learning: bool) -> Spaces:
    """The environment's spaces as `joined` would show them to the agent."""
    spaces = env.spaces
    if not learning and isinstance(env, Team) and _only_critic_reads_state(agent):
        spaces = dataclasses.replace(spaces, state=agent.spaces.state)
    return spaces.with_state() if agent.spaces.shows_state else spaces


def member_of(agent: Agent) -> Agent:
    """The agent that `joined` was given."""
    return agent.member if isinstance(agent, JointAgent) else agent


def require_same_team(agent: Agent, env: Env) -> None:
    """Raises unless the agent can train with the environment's number of agents. Any number can be evaluated."""
    if agent.offline and isinstance(env, Team):
        raise UsageError(f"{agent.name} learns from a data set, and cannot yet be trained for a team like {env.name}.")
    if agent.spaces.team_size != env.spaces.team_size:
        raise UsageError(
            f"This agent was built for a team of {agent.spaces.team_size}, but {env.name} has "
            f"{env.spaces.team_size}. Build it for the environment that it trains in."
        )


def _only_critic_reads_state(agent: Agent) -> bool:
    return agent.spaces.shows_state and STATE in agent.settings.get("critic_only", ())


def _as_rows(tree: Tree, axis: int) -> Tree:
    """Merges the axis of copies with that of members, which follows it."""

    def merge(x: Array) -> Array:
        return x.reshape(*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])

    return jax.tree.map(merge, tree)
