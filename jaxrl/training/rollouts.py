"""One rollout and its update, as pure functions. Every way of training is made of these."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core.agent import Agent
from jaxrl.core.apply import named_key
from jaxrl.core.learner import TrainState
from jaxrl.core.sharding import spread
from jaxrl.core.transition import Transition
from jaxrl.core.types import Tree
from jaxrl.envs import batched
from jaxrl.envs.env import CompiledEnv, Env
from jaxrl.memory import Ring
from jaxrl.training.monitor import Monitor


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Loop:
    """Everything on the device that the next rollout depends on, which is what a checkpoint holds.

    Attributes:
        train_state: The agent's.
        key: The source of all further randomness.
        carry: The actor's, already reset where an episode ended.
        running: Each episode's return and length so far, `[num_envs, 2]`.
        envs: The copies of a compiled environment, or None.
    """

    train_state: TrainState
    key: Array
    carry: Tree
    running: Array
    envs: batched.Copies | None

    @property
    def weights(self) -> Tree:
        """The first three arguments of `agent.act`."""
        return self.train_state.params, self.train_state.state, self.train_state.step

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def spread(self) -> "Loop":
        """Environments and replay split over the run's devices, and everything else copied to each."""
        train_state = jax.tree.map(
            lambda x: spread(x, 0 if isinstance(x, Ring) else None),
            self.train_state,
            is_leaf=lambda x: isinstance(x, Ring),
        )
        return Loop(train_state, spread(self.key, None), *spread((self.carry, self.running, self.envs)))


def start(agent: Agent, env: Env, seed: Array) -> Loop:
    """The state before the first step."""
    n, key = agent.num_envs, jax.random.key(seed)
    envs = batched.start(env, jax.random.split(named_key(key, "envs"), n)) if isinstance(env, CompiledEnv) else None
    train_state = agent.init(named_key(key, "agent"))
    return Loop(train_state, named_key(key, "loop"), agent.initial_carry(n), jnp.zeros((n, 2)), envs).spread()


def empty_monitor(agent: Agent) -> Monitor:
    """A monitor for the agent's metrics."""
    _, metrics = jax.eval_shape(agent.update, *agent.shapes, jax.random.key(0))
    return Monitor.empty(jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), metrics))


def learn(agent: Agent, loop: Loop, monitor: Monitor, trajectory: Transition, index: Array) -> tuple[Loop, Monitor]:
    """Updates the agent with the `index`-th rollout of a chunk, and moves the key on."""
    key, update_key, _ = jax.random.split(loop.key, 3)
    train_state, metrics = agent.update(loop.train_state, trajectory, update_key)
    monitor, running = monitor.record(agent.spaces, loop.running, trajectory, metrics, index)
    return loop.replace(train_state=train_state, key=key, running=running).spread(), spread(monitor, None)


def rollout_key(key: Array) -> Array:
    """The part of `loop.key` that `learn` leaves for acting."""
    return jax.random.split(key, 3)[2]


def collect(agent: Agent, env: CompiledEnv, loop: Loop) -> tuple[Loop, Transition]:
    """A `[horizon, num_envs]` trajectory of a compiled environment."""
    (params, state, step), n = loop.weights, agent.num_envs

    def advance(current: tuple[Any, Tree], drawn: tuple[Array, Array, Any]) -> tuple[tuple[Any, Tree], Transition]:
        (envs, carry), (act_key, step_keys, fresh) = current, drawn
        action, carry, extras = agent.act(params, state, step, envs.obs, carry, act_key)
        envs, transition = batched.step(env, envs, action, step_keys, fresh)
        return spread(((envs, agent.reset_carry(carry, transition.ended)), transition.with_extras(**extras)))

    # Keys and fresh episodes are drawn for the whole rollout at once, which keeps them out of the scan's body.
    keys = jax.random.split(rollout_key(loop.key), (agent.horizon, 1 + 2 * n))
    fresh = jax.vmap(lambda keys: batched.start(env, keys))(spread(keys[:, 1 + n :], 1))
    (envs, carry), trajectory = jax.lax.scan(advance, (loop.envs, loop.carry), (keys[:, 0], keys[:, 1 : 1 + n], fresh))
    return loop.replace(envs=envs, carry=carry), trajectory


def chunk(agent: Agent, env: CompiledEnv, loop: Loop, monitor: Monitor, rollouts: Array) -> tuple[Loop, Monitor]:
    """Any number of rollouts and updates in one program, so that no chunk size needs its own compilation."""

    def turn(index: Array, current: tuple[Loop, Monitor]) -> tuple[Loop, Monitor]:
        loop, trajectory = collect(agent, env, current[0])
        return learn(agent, loop, current[1], trajectory, index)

    return jax.lax.fori_loop(0, rollouts, turn, (loop, monitor))
