"""The sizes that an agent's footprint does not show, and the refusal of those that are too large."""

from collections.abc import Iterator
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
    """Refuses an update whose largest layer cannot fit. It is traced only if a generous guess comes near the limit."""
    rows = max(agent.rollout_steps, agent.settings.get("batch_size", 0))
    weights = [x for x in jax.tree.leaves(agent.shapes[0].params) if x.ndim > 1 and x.size]
    row_bytes = sum(size_in_bytes(x) // x.shape[-2] for x in weights)
    if _MARGIN * rows * row_bytes < device_memory():
        return
    largest = _largest_product(agent) // devices
    require_memory({"one layer's inputs and outputs": largest}, "Lower batch_size, num_envs, horizon or hidden.")


def is_small(agent: Agent) -> bool:
    """Whether its update is faster on one thread, as PPO's at 64x64 with minibatches of 512 is."""
    return agent.settings.get("precision", "float32") == "float32" and _largest_product(agent) <= _SMALL_BYTES


def _largest_product(agent: Agent) -> int:
    update = jax.make_jaxpr(agent.update)(*agent.shapes, jax.random.key(0))
    return max(_products(update), default=0)


def _products(jaxpr: Any) -> Iterator[int]:
    """The bytes that each matrix product or convolution reads and writes."""
    for equation in jaxpr.eqns:
        if equation.primitive.name in ("dot_general", "conv_general_dilated", "arranged_convolution"):
            yield size_in_bytes([x.aval for x in (*equation.invars, *equation.outvars)])
        for inner in jax.tree.leaves(list(equation.params.values())):
            if hasattr(inner, "eqns"):
                yield from _products(inner)
