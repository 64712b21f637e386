"""Steps a Gymnasium environment from inside a compiled program, by calling back to a `Link` on the host."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback
from jax.sharding import PartitionSpec

from jaxrl.core import platform
from jaxrl.core.sharding import AXIS, device_count
from jaxrl.core.spaces import Spaces
from jaxrl.core.transition import Transition
from jaxrl.core.types import Tree
from jaxrl.envs.env import GymEnv
from jaxrl.envs.link import BAD_ACTION, HALTED, SEND, STEP, Reply, answer, reply_packing


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Copies:
    """What one call of a program knows of the environments on the host.

    Attributes:
        obs: The observations to act on.
        link: The number of the link that serves them, so that one program serves any run.
        steps: How many steps the call has taken.
        halted: Whether the host has refused a step. It then refuses all that follow, and their results mean nothing.
    """

    obs: Tree
    link: Any
    steps: Any = dataclasses.field(default_factory=np.int32)
    halted: Any = np.False_


def draw(env: GymEnv, key: Array, horizon: int, n: int) -> tuple[Array, Tree]:
    """For each step of a rollout, a key to act with. The environments have their own randomness."""
    return jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(horizon, dtype=jnp.int32)), None


def step(env: GymEnv, copies: Copies, action: Tree, drawn: None = None) -> tuple[Copies, Transition]:
    """One step of each copy. Where an episode ends, a new one starts."""
    stepped, reply = advance(env.spaces, copies, action)
    reward = reply.reward.astype(float)
    transition = Transition(copies.obs, action, reward, reply.next_obs, reply.terminated, reply.truncated)
    return stepped, transition.with_extras(mask=reply.real) if env.masks_steps else transition


def advance(spaces: Spaces, copies: Copies, action: Tree) -> tuple[Copies, Reply]:
    """The same, with the host's own reply."""
    packing = reply_packing(spaces, len(jax.tree.leaves(action)[0]))
    reply = packing.unpack(_ask(STEP, spaces, copies, action, packing.shape))
    halted = jnp.any(reply.halted)
    return Copies(reply.obs, copies.link, copies.steps + ~halted, halted), reply


def send(spaces: Spaces, copies: Copies, action: Tree) -> Copies:
    """Lets workers begin the next step. Whatever reads the result's `halted` waits until they have."""
    zero = _ask(SEND, spaces, copies, action, jax.ShapeDtypeStruct((1, 1), np.uint32))
    return dataclasses.replace(copies, halted=copies.halted | (zero[0, 0] != 0))


def _ask(request: int, spaces: Spaces, copies: Copies, action: Tree, shape: jax.ShapeDtypeStruct) -> Array:
    action = jax.tree.map(lambda x, like: x.astype(like.dtype), action, spaces.zero_action(1))
    # A categorical distribution with NaN logits samples -1.
    valid = [jnp.all(jnp.isfinite(x) if x.dtype.kind == "f" else x >= 0) for x in jax.tree.leaves(action)]
    kind = request + BAD_ACTION * ~jnp.all(jnp.stack(valid)) + HALTED * copies.halted
    header = jnp.stack([copies.link, kind, copies.steps]).astype(jnp.int32)
    # On a CPU, a callback that is handed the program's own buffers takes a tenth of the time of the portable one.
    call = buffer_callback(_into, shape, has_side_effect=True) if platform.on_cpu() else _portable(shape)
    if device_count() == 1:
        return call(header, action)

    def each_device(header: Array, action: Tree) -> Array:
        """One device of each host asks. A host answers for its own rows, and with zeros for the others'."""
        asks = jax.lax.axis_index(AXIS) % (device_count() // hosts) == 0
        return jax.lax.psum(jax.lax.cond(asks, call, lambda *_: jnp.zeros_like(shape), header, action), AXIS)

    hosts, whole = jax.process_count() if device_count() > jax.local_device_count() else 1, PartitionSpec()
    return jax.shard_map(each_device, in_specs=whole, out_specs=whole, check_vma=False)(header, action)


def _into(context: Any, out: Any, header: Any, action: Tree) -> None:
    np.asarray(out)[...] = answer(header, action)


def _portable(shape: jax.ShapeDtypeStruct) -> Callable[..., Array]:
    return lambda header, action: io_callback(lambda *request: answer(*request).copy(), shape, header, action)
