"""Networks of `obs, points` that can be given several points for each observation, and read the observation once."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.core.network import Network
from jaxrl.core.types import Tree


class _SharingObs(functools.partial):
    """The function as it is. Its class is the declaration, which a wrapper of the function does not inherit."""


def sharing_obs(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, declaring that it takes `B` observations with `B * K` points, of which each K in a row share one."""
    return _SharingObs(fn)


def for_particles(network: Network, obs: Tree, count: int) -> Tree:
    """The observations to give the network with particles that are flattened from `[B, count]`."""
    if isinstance(network.fn, _SharingObs):
        return obs
    return jax.tree.map(lambda x: jnp.repeat(x, count, axis=0), obs)
