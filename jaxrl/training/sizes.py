"""The sizes that an agent's footprint does not show, and the refusal of those that are too large."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax

from jaxrl.core.agent import Agent
from jaxrl.core.errors import UsageError
from jaxrl.core.limits import device_memory, require_memory, size_in_bytes
from jaxrl.envs.env import CompiledEnv, Env

MOST_COPIES = 2**16
_SMALL_BYTES = 300_000
_MARGIN = 64
"""A convolution's output is larger than its width tells."""


def require_few_copies(agent: Agent, env: Env) -> None:
    """Each copy of a Gymnasium environment is a Python object, which is built and stepped on its own."""
    builds_copies = not isinstance(env, CompiledEnv) and env.num_envs is None and not agent.offline
    if builds_copies and agent.num_envs > MOST_COPIES:
        raise UsageError(
            f"num_envs must be at most {MOST_COPIES:,} for {env.name}, whose copies are built one by one; got "
            f"{agent.num_envs:,}. A compiled environment, such as jaxrl/CartPole-v1, takes more."
        )


def require_room_to_update(agent: Agent, devices: int) -> None:
    """Refuses an update whose activations cannot fit beside the state."""
    remedy = "Lower batch_size, num_envs, horizon or hidden."
    if _generous_guess(agent) >= device_memory():  # One layer is a quicker refusal than a compilation.
        largest, _ = max(_products_of(agent), default=(0, 0))
        require_memory({"one layer's inputs and outputs": largest // devices}, remedy)
    if devices == 1:
        require_memory(agent.footprint() | {"activations": activations(agent)}, remedy)


def runs_that_fit(agent: Agent, runs: int, devices: Sequence[Any]) -> int:
    """How many of a sweep's runs can train at once. Each takes twice its footprint: the old stack and the new."""
    memory, state = 0.9 * device_memory(), 2 * sum(agent.footprint().values())
    if devices[0].platform == "cpu":  # The devices share one memory, and each takes its runs in turn.
        room = (memory - len(devices) * activations(agent, len(devices))) / state
    else:
        room = memory // (state + activations(agent, runs)) * len(devices)
    return max(int(min(room, runs)), 1)


def activations(agent: Agent, runs: int = 1) -> int:
    """The bytes that the compiler gives one update's temporaries, or 0 if those of `runs` are sure to be few."""
    if runs * _generous_guess(agent) < device_memory():
        return 0
    update = jax.jit(agent.update, donate_argnums=0).lower(*agent.shapes, jax.random.key(0))
    return getattr(update.compile().memory_analysis(), "temp_size_in_bytes", 0)


def _generous_guess(agent: Agent) -> int:
    """Well above what an update's activations take, and found without tracing it."""
    rows = max(agent.rollout_steps, agent.settings.get("batch_size", 0))
    weights = [x for x in jax.tree.leaves(agent.shapes[0].params) if x.ndim > 1 and x.size]
    return _MARGIN * rows * sum(size_in_bytes(x) // x.shape[-2] for x in weights)


def is_small(agent: Agent) -> bool:
    """Whether its update is faster on one thread: whether small products are most of its work.

    That holds for PPO at 64x64 with minibatches of 512, though it also takes the values of a whole rollout at once.
    """
    products = _products_of(agent)
    large = sum(size * times for size, times in products if size > _SMALL_BYTES)
    small = sum(size * times for size, times in products if size <= _SMALL_BYTES)
    return agent.settings.get("precision", "float32") == "float32" and 4 * large <= small


def _products_of(agent: Agent) -> list[tuple[int, int]]:
    return list(_products(jax.make_jaxpr(agent.update)(*agent.shapes, jax.eval_shape(jax.random.key, 0))))


def _products(jaxpr: Any, times: int = 1) -> Iterator[tuple[int, int]]:
    """The bytes that each matrix product or convolution reads and writes, and how often a scan repeats it."""
    for equation in jaxpr.eqns:
        if equation.primitive.name in ("dot_general", "conv_general_dilated", "arranged_convolution"):
            yield size_in_bytes([x.aval for x in (*equation.invars, *equation.outvars)]), times
        for inner in jax.tree.leaves(list(equation.params.values())):
            if hasattr(inner, "eqns"):
                yield from _products(inner, times * equation.params.get("length", 1))
