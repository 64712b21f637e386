"""Finds out what an agent computes, by running it on inputs that are the same for every agent."""

import contextlib
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core import ACTION_MASK, Agent, Choice, Params, Range, Spaces, State, Tree
from jaxrl.core.dependence import depends
from jaxrl.cpu.platform import portable
from jaxrl.envs.codec import decode_action, encode_obs
from jaxrl.envs.nests import named_leaves, rebuild

_ROWS = 64
_STEPS = 16
"""How far a recurrent policy is followed."""


def greedy_actions(agent: Agent, params: Params, state: State, obs: Tree, reward: Array) -> Tree:
    """The actions along `[T, B]` observations and rewards, from the start of an episode."""
    key = jax.random.key(0)

    def step(carry: Tree, seen: Tree) -> tuple[Tree, Tree]:
        action, carry, _ = agent.act(params, state, jnp.zeros(()), seen[0], carry, key, greedy=True)
        return agent.rewarded(carry, seen[1]), action

    return jax.lax.scan(step, agent.initial_carry(reward.shape[1]), (obs, reward))[1]


def inputs_read(function: Callable[..., Tree], inputs: Mapping[str, Tree], *rest: Tree) -> set[str]:
    """The names of the `inputs` on which `function(inputs, *rest)` depends. Only the shapes of its arguments matter."""
    traced, found = jax.jit(function), set[str]()

    def note(inputs: dict[str, Tree], rest: Tree) -> None:
        for name, own in inputs.items():
            if depends(lambda x, name=name: traced(inputs | {name: x}, *rest), own):  # type: ignore[misc]
                found.add(name)

    with portable():  # A CPU's learners use loops of unknown length, which seem to depend on all that enters them.
        jax.eval_shape(note, dict(inputs), rest)
    return found


def acting_networks(agent: Agent) -> set[str]:
    """The names of the networks on which its greedy action depends."""
    shapes, trajectory = agent.shapes

    def act(params: Params, *rest: Tree) -> Tree:
        return greedy_actions(agent, params, *rest)

    return inputs_read(act, shapes.params, shapes.state, trajectory.obs, trajectory.reward)


def actions(agent: Agent, params: Params, state: State, like: Spaces) -> list[Tree]:
    """The greedy actions in the environment's units, on observations that are drawn from the spaces `like`.

    A part of the observation that `like` lacks is drawn from the agent's own space. Every action is legal.
    """
    spaces, known = agent.spaces, dict(named_leaves(like.obs, "obs"))
    batch = _STEPS if agent.actor.recurrent else 1, _ROWS
    drawn = (_observed(path, known.get(path, leaf), batch) for path, leaf in named_leaves(spaces.obs, "obs"))
    obs = encode_obs(spaces, rebuild(spaces.obs, drawn), jnp)
    if spaces.masked:
        obs[ACTION_MASK] = np.ones_like(obs[ACTION_MASK])
    reward = _rng("reward").normal(size=batch).astype(np.float32)
    with portable():
        chosen = jax.jit(lambda *given: greedy_actions(agent, *given))(params, state, obs, reward)
    decoded = decode_action(spaces, jax.tree.map(lambda x: np.asarray(x[-1]), chosen))
    return jax.tree.leaves(decoded)


def outputs(agent: Agent, params: Params, state: State, names: list[str]) -> dict[str, list[Array]]:
    """What these networks give for random inputs."""
    key, networks = jax.random.key(0), {x.name: (x, inputs) for x, *inputs in agent.networks if x.name in names}

    def run(params: Params, state: State, inputs: dict[str, Tree]) -> dict[str, list[Array]]:
        return {name: _arrays(x(params, *inputs[name], state=state, key=key)) for name, (x, _) in networks.items()}

    with portable():
        return jax.jit(run)(params, state, {name: jax.tree.map_with_path(_input, x[1]) for name, x in networks.items()})


def agree(first: list[Array], second: list[Array]) -> bool:
    """Whether two results of `actions`, or of a network in `outputs`, are the same up to rounding."""

    def close(x: np.ndarray, y: np.ndarray) -> bool:
        size = np.median(np.abs(x[np.isfinite(x)])) if np.isfinite(x).any() else 0
        return x.size == y.size and np.allclose(x, y, rtol=1e-4, atol=1e-4 * min(size, 1) + 1e-6, equal_nan=True)

    ours, theirs = ([np.asarray(x, float).ravel() for x in own] for own in (first, second))
    return len(ours) == len(theirs) and all(map(close, ours, theirs))


def _rng(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


def _observed(path: str, leaf: Range | Choice, batch: tuple[int, ...]) -> np.ndarray:
    rng, shape = _rng(path), batch + leaf.shape
    if isinstance(leaf, Choice):
        return leaf.start + rng.integers(leaf.n, size=shape)
    has_low, has_high = leaf.finite
    low = np.where(has_low, leaf.low, np.where(has_high, leaf.high, 1.0) - 2.0)
    high = np.where(has_high, leaf.high, low + 2.0)
    drawn = low + (high - low) * rng.random(shape, np.float32)
    return (drawn if leaf.low.dtype.kind == "f" else np.rint(drawn)).astype(leaf.dtype)


def _input(path: tuple, example: Array) -> Array | np.ndarray:
    """Whole numbers stay as they are, since nothing says how far they may go. Bytes are pixels."""
    rng, dtype = _rng(jax.tree_util.keystr(path)), jnp.result_type(example)
    shape = (_ROWS, *np.shape(example)[1:]) if np.ndim(example) else ()
    if jnp.issubdtype(dtype, jnp.floating):
        return rng.normal(size=shape).astype(dtype)
    if dtype == np.uint8:
        return rng.integers(256, size=shape, dtype=np.uint8)
    return jnp.broadcast_to(example[:1], shape) if shape else example


def _arrays(output: Any) -> list[Array]:
    parts = jax.tree.map(_center, output, is_leaf=lambda x: hasattr(x, "sample"))
    return [x for x in jax.tree.leaves(parts) if isinstance(x, jax.Array)]


def _center(x: Any) -> Tree:
    """A distribution's spread is left out, since it is how a policy explores, which a new run may choose."""
    if not hasattr(x, "sample"):
        return x
    for center in (lambda: x.mean(), lambda: x.probs, lambda: x.mode()):
        with contextlib.suppress(NotImplementedError, AttributeError):
            return center()
    return None
