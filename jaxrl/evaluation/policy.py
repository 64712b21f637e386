"""A trained agent, in the environment's own units."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path

import jax
from jax import Array

from jaxrl.core import Agent, Params, State, Tree
from jaxrl.core.agent import last_rewards
from jaxrl.envs.codec import decode_action
from jaxrl.envs.raw_obs import read_obs
from jaxrl.errors import UsageError
from jaxrl.exports.export import export
from jaxrl.learners.averaged import for_policy

_NOBODY = "world_state", "common"
"""What JaxMARL and PettingZoo may put among the agents' observations."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """A trained policy, which takes observations and returns actions in the environment's own units.

    `policy(obs)` is the greedy action, and `policy(obs, key=key)` is a sampled one. A batch of observations gives a
    batch of actions. In a dict observation, you may leave out keys that only the critic reads, and keys that the space
    lacks are ignored. If the environment gives its action mask outside the observation, pass it as `action_mask`.

    A team's policy also takes a dict from agents to observations, and returns a dict of actions. Masks and carries are
    then dicts by agent too.

    Attributes:
        agent: The agent whose actor chooses the actions.
        params: The networks' parameters. Any averages in the given `state` are moved here, as `Averaged` describes.
        state: The networks' state and the normalization statistics, which no longer change.
        train_step: The step that training had reached, which exploration schedules read.
        action_repeat: The `action_repeat` of training, if there was one. In your own loop, take each action this many
            times.

    Examples:
        >>> env = rl.make("jaxrl/CartPole-v1")
        >>> agent = rl.agents.a2c(env, hidden=(8,), normalize=False)
        >>> policy = rl.train(agent, env, steps=128, progress=False).policy
        >>> int(policy(jnp.zeros(4))) in (0, 1)
        True
        >>> policy(jnp.zeros((5, 4)), key=jax.random.key(0)).shape
        (5,)
    """

    agent: Agent
    params: Params
    state: State
    train_step: Array
    action_repeat: int | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        vars(self)["params"], vars(self)["state"] = for_policy(self.params, self.state)

    def __call__(self, obs: Tree, key: Array | None = None, *, action_mask: Tree = None) -> Tree:
        """Returns the action for an observation. For a recurrent policy, call `step` instead."""
        if self.agent.actor.recurrent:
            raise UsageError(
                "This policy is recurrent. Start each episode with carry = policy.initial_carry(), then call "
                "action, carry = policy.step(obs, carry)."
            )
        return self.step(obs, None, key, action_mask=action_mask)[0]

    def initial_carry(self, n: int | None = None) -> Tree:
        """Returns the carry with which one episode starts, or a batch of `n`. For a team, it is an empty dict."""
        if self.agent.spaces.agents and n is None:
            return {}
        return self.agent.initial_carry(1 if n is None else n)

    def step(
        self, obs: Tree, carry: Tree, key: Array | None = None, *, action_mask: Tree = None, reward: Tree = None
    ) -> tuple[Tree, Tree]:
        """Returns the action and the next carry.

        If the agent was trained with `previous_reward`, pass the last step's `reward`, or 0 at an episode's first step.
        """
        if reward is not None:
            carry = self.agent.rewarded(carry, reward)
        elif carry is not None and last_rewards(carry):
            raise UsageError(
                "This policy reads its previous reward. Call policy.step(obs, carry, reward=reward), with 0 at an "
                "episode's first step."
            )
        if self._is_by_agent(obs):
            return self._step_team(obs, carry, key, action_mask)
        nothing_yet = self.agent.spaces.agents and isinstance(carry, dict) and not carry
        return self._step(obs, None if nothing_yet else carry, key, action_mask)

    def _is_by_agent(self, obs: Tree) -> bool:
        """Names are not compared, so that the policy can serve a larger team than it was trained in."""
        spaces = self.agent.spaces
        own_keys = spaces.obs.keys() - spaces.agents if isinstance(spaces.obs, dict) else set()
        return bool(spaces.agents) and isinstance(obs, Mapping) and own_keys.isdisjoint(obs)

    def _step_team(self, obs: Mapping, carry: Tree, key: Array | None, action_mask: Tree) -> tuple[Tree, Tree]:
        """An agent that is left out loses its carry, and starts afresh if it comes back, as in training."""
        for name, given in {"carry": carry, "action_mask": action_mask}.items():
            if not isinstance(given, Mapping | None):
                raise UsageError(f"The observations are a dict by agent, so {name} must be a dict by agent too.")
        agents = [agent for agent in obs if agent not in _NOBODY or agent in self.agent.spaces.agents]
        keys = [None] * len(agents) if key is None else list(jax.random.split(key, len(agents)))
        actions, carries = {}, {}
        for agent, own_key in zip(agents, keys, strict=True):
            own = obs[agent], (carry or {}).get(agent), own_key, (action_mask or {}).get(agent)
            actions[agent], carries[agent] = self._step(*own)
        return actions, carries

    def _step(self, obs: Tree, carry: Tree, key: Array | None, action_mask: Tree) -> tuple[Tree, Tree]:
        spaces = self.agent.spaces
        obs, batch = read_obs(spaces, obs, action_mask, self.agent.settings.get("critic_only", ()))
        action, carry = self._act(batch, weights_of(self), obs, carry, key)
        return decode_action(spaces, action), carry

    @functools.cached_property
    def _act(self) -> Callable[..., Tree]:
        return jax.jit(functools.partial(_act_in_shape, self.agent), static_argnums=0)

    def export(self, path: str | os.PathLike[str]) -> Path:
        """Writes the greedy policy, with its normalization and action scaling, to a file that takes any batch size.

        An existing file is replaced only when the new one is complete. The conversion to ONNX uses jax2onnx, which
        lacks some operations, such as `%` on a batch. StableHLO is lowered for CPU, CUDA, ROCm and TPU. In the text
        that `mlir_module()` gives, its main function takes the platform's index as an extra first argument.

        Args:
            path: A name that ends in `.onnx`, which needs the `onnx` extra, or in `.stablehlo`, which needs the
                `export` extra.
        """
        return export(self.agent, weights_of(self), path)

    def __repr__(self) -> str:
        return f"Policy({self.agent.name!r}, step={self.train_step})"


def weights_of(policy: Policy) -> tuple[Params, State, Array]:
    """The first three arguments of `agent.act`."""
    return policy.params, policy.agent.actor.policy_state(policy.state), policy.train_step


def act(agent: Agent, weights: Tree, obs: Tree, carry: Tree, key: Array | None, ended: Array | None = None) -> Tree:
    """The action and carry for a batch in the agent's form: greedy without a key, and afresh without a carry."""
    if carry is None:
        carry = agent.initial_carry(len(jax.tree.leaves(obs)[0]))
    carry = carry if ended is None else agent.reset_carry(carry, ended)
    params, state, step = weights
    return agent.act(params, state, step, obs, carry, jax.random.key(0) if key is None else key, greedy=key is None)[:2]


def _act_in_shape(
    agent: Agent, batch: tuple[int, ...], weights: Tree, obs: Tree, carry: Tree, key: Array | None
) -> Tree:
    """`act` for any batch shape. Reshaping is free in a program, and not on the host."""
    obs = jax.tree.map(lambda x: x.reshape(math.prod(batch), *x.shape[len(batch) :]), obs)
    action, carry = act(agent, weights, obs, carry, key)
    return jax.tree.map(lambda x: x.reshape(batch + x.shape[1:]), action), carry
