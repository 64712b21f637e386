"""Networks of `obs, points` that can be given several points for each observation, and read the observation once."""

import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.core.network import Network
from jaxrl.core.types import Tree

_SHARING: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()


def sharing_obs(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Declares that `fn` takes `B` observations with `B * K` points, of which each K in a row share one."""
    _SHARING.add(fn)
    return fn


def for_particles(network: Network, obs: Tree, count: int) -> Tree:
    """The observations to give the network with particles that are flattened from `[B, count]`."""
    if any(fn is network.fn for fn in _SHARING):
        return obs
    return jax.tree.map(lambda x: jnp.repeat(x, count, axis=0), obs)
