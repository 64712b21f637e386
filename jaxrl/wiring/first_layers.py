"""The layer in which a network standardizes observations, and the learners that keep its moments."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrl.core import (
    ACHIEVED,
    ACTION_MASK,
    DESIRED,
    Aux,
    Float,
    Learner,
    Range,
    Spaces,
    State,
    TrainState,
    Transition,
    Tree,
)
from jaxrl.core.network import FIRST_LAYERS
from jaxrl.learners.track import Track
from jaxrl.networks.images import is_image, pixel_axes
from jaxrl.ops.moments import Moments, deviation
from jaxrl.text.reprs import call

OBSERVATION_GROUPS = ("observations", "images")
_TAIL = "obs_tail"
_GOALS = (f"obs/{ACHIEVED}", f"obs/{DESIRED}")
_LINEAR = 5.0
"""Deviations up to which an observation is only standardized."""
_WILD = 30.0
"""Deviations past which an observation moves the moments no further."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Standardize:
    """A network's first layer. It standardizes each entry of a Box observation, or each channel of an image.

    Past 5 deviations it goes on as `5 + log(z - 4)`, which keeps inputs small and different ones different. The
    logarithm has a weight, which is 1 in a new run. It is in the state, since the params rely on it as on the moments.

    Attributes:
        leaves: The path of each leaf to standardize within the input, with its path within the observation.
        goals: Whether achieved and desired goals share their statistics, since hindsight puts one in the other's place.
    """

    leaves: tuple[tuple[str, str], ...]
    goals: bool = False

    def __call__(self, state: State, inputs: Tree) -> Tree:
        """Before any statistics exist, it only casts to floats."""
        moments = {path: m for group in OBSERVATION_GROUPS for path, m in state.get(group, {}).items()}
        if self.goals and _GOALS[0] in moments:
            moments |= dict.fromkeys(_GOALS, _pooled(*(moments[path] for path in _GOALS)))

        def standardize(keys: tuple, x: Array) -> Array:
            if (path := dict(self.leaves).get(path_of(keys))) is None:
                return x
            return _compressed(moments[path], x, state.get(_TAIL, 1)) if path in moments else x.astype(float)

        return jax.tree.map_with_path(standardize, inputs)


class FirstLayers(Learner):
    """Puts the first layers of networks in the state, by their names."""

    layers: tuple[tuple[str, Standardize], ...]

    def declare(self, train_state: TrainState) -> TrainState:
        layers = train_state.state.get(FIRST_LAYERS, {}) | dict(self.layers)
        return train_state.replace(state=train_state.state | {FIRST_LAYERS: layers})

    def update(self, train_state: TrainState, batch: Transition, key: Array) -> tuple[TrainState, Aux]:
        return train_state, Aux()

    def __repr__(self) -> str:
        return call("Standardize", *(name for name, _ in self.layers))


class TrackObservations(Track):
    """Starts the weight of the logarithm along with the moments."""

    def init(self, train_state: TrainState, batch: Transition) -> TrainState:
        return super().init(train_state.replace(state=train_state.state | {_TAIL: jnp.ones(())}), batch)

    def __repr__(self) -> str:
        return call("Track", self.name)


def observation_tracks(spaces: Spaces) -> list[Track]:
    """The learners that keep the moments of the observations."""
    groups = moment_groups(spaces)
    pooled: dict[str, Any] = {"observations": False, "images": pixel_axes}
    return [
        TrackObservations(functools.partial(_select, groups, group), name=group, pooled=pooled[group], limit=_WILD)
        for group in OBSERVATION_GROUPS
        if group in groups.values()
    ]


def moment_groups(spaces: Spaces) -> dict[str, str]:
    """The entry of the state that has the moments of each leaf, by its path."""
    leaves = {path_of(keys): leaf for keys, leaf in jax.tree.leaves_with_path(spaces.obs)}
    if spaces.masked:
        del leaves[f"obs/{ACTION_MASK}"]
    return {path: OBSERVATION_GROUPS[is_image(leaf)] for path, leaf in leaves.items() if isinstance(leaf, Range)}


def _select(groups: dict[str, str], group: str, batch: Transition) -> dict[str, Array]:
    leaves = {path_of(keys): x for keys, x in jax.tree.leaves_with_path(batch.obs)}
    return {path: x for path, x in leaves.items() if groups.get(path) == group}


def _compressed(moments: Moments, x: Array, tail: Float) -> Array:
    z = (x - moments.mean) / deviation(moments)
    near = jnp.clip(z, -_LINEAR, _LINEAR)
    far = jnp.minimum(jnp.abs(z - near), 1e38)  # The quotient can overflow.
    return near + tail * jnp.sign(z) * jnp.log(1 + far)


def _pooled(first: Moments, second: Moments) -> Moments:
    """The mean and variance of an even mixture of two streams of one length."""
    spread = (first.sum_sq_dev + second.sum_sq_dev) / 2 + first.count * ((first.mean - second.mean) / 2) ** 2
    return dataclasses.replace(first, mean=(first.mean + second.mean) / 2, sum_sq_dev=spread)


def path_of(keys: tuple) -> str:
    return "/".join(["obs", *(jax.tree_util.keystr((key,), simple=True) for key in keys)])
