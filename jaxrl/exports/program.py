"""A greedy policy as one self-contained function of any batch size, which is what every export format holds."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr

from jaxrl.core import Agent, Tree, select_rows
from jaxrl.core.agent import last_rewards
from jaxrl.cpu import platform
from jaxrl.envs.codec import decode_action, encode_obs


@dataclasses.dataclass(frozen=True)
class Acting:
    """`obs -> action`, or `obs, carry -> action, next_carry`, in the environment's own units.

    A policy that reads its previous reward takes that as a third argument.
    A carry is a tuple of arrays, and zeros start an episode. The weights are constants, and nothing is random.

    Attributes:
        function: To be traced with `inputs`.
        inputs: The shapes of its arguments, whose first axis is the symbol `batch`.
        outputs: The shapes of its result.
        run: The same, to be called with arrays.
    """

    function: Callable[..., Tree]
    inputs: tuple[Tree, ...]
    outputs: Tree
    run: Callable[..., Tree]


def acting(agent: Agent, weights: Tree) -> Acting:
    """Traces the agent on one observation and maps that over a batch, since networks may call `len` on theirs."""
    spaces, (params, state, step) = agent.spaces, weights
    unread = agent.settings.get("critic_only", ())
    shown = {key: part for key, part in spaces.obs.items() if key not in unread} if unread else spaces.obs
    bare = spaces.shows_state and list(shown) == ["observation"]  # Only the state had made it a dict.
    shown = shown["observation"] if bare else shown
    start, structure = jax.tree.flatten(agent.initial_carry(1))
    flagged = any(np.any(x) for x in start)  # If so, a last array says whether the episode has begun.

    def act(obs: Tree, arrays: Sequence[Array], *reward: Array) -> tuple[Tree, Tree]:
        obs = jax.tree.map(lambda x: x[None], {"observation": obs} if bare else obs)
        obs = encode_obs(spaces, spaces.zero_obs(1) | obs if unread else obs, jnp)
        carry = jax.tree.unflatten(structure, arrays)
        carry = agent.rewarded(carry, *reward) if reward else carry
        action, carry, _ = agent.act(params, state, step, obs, carry, jax.random.key(0), greedy=True)
        return jax.tree.map(lambda x: x[0], (decode_action(spaces, action, jnp), tuple(jax.tree.leaves(carry))))

    def recurrent(obs: Tree, carry: Sequence[Array], *reward: Array) -> tuple[Tree, Tree]:
        rows = [x[None] for x in carry]
        if not flagged:
            return act(obs, rows, *reward)
        action, carry = act(obs, select_rows(rows[-1] == 0, start, rows[:-1]), *reward)
        return action, (*carry, jnp.maximum(rows[-1][0], 1))

    one: tuple[Tree, ...] = (jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), shown),)
    if agent.actor.recurrent:
        arrays = [*start, np.zeros(1, np.int32)] if flagged else start
        one += (tuple(jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in arrays),)
        one += (jax.ShapeDtypeStruct((), np.float32),) if last_rewards(agent.initial_carry(1)) else ()

    def folded(*inputs: Tree) -> Tree:
        with platform.portable(), jax.ensure_compile_time_eval():  # Fixed noise becomes a constant.
            return recurrent(*inputs) if agent.actor.recurrent else act(inputs[0], start)[0]

    (batch,) = jax.export.symbolic_shape("batch")
    inputs = jax.tree.map(lambda x: jax.ShapeDtypeStruct((batch, *x.shape), x.dtype), one)
    batched = jax.vmap(_traced(folded, one)[0])
    function, outputs = _traced(batched, inputs)
    return Acting(function, inputs, outputs, jax.jit(batched))


def _traced(function: Callable[..., Tree], inputs: tuple[Tree, ...]) -> tuple[Callable[..., Tree], Tree]:
    """`function` as only the primitives that its result needs, with none of its Python; and that result's shapes."""
    closed: Any
    closed, outputs = jax.make_jaxpr(function, return_shape=True)(*inputs)
    needed, _ = dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), instantiate=True)
    flat, structure = jaxpr_as_fun(closed.replace(jaxpr=needed)), jax.tree.structure(outputs)
    return (lambda *given: jax.tree.unflatten(structure, flat(*jax.tree.leaves(given)))), outputs
