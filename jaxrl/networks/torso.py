"""A network from observations to features, and what a recurrent one declares."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxrl.core import Network, Range, Spaces, Tree
from jaxrl.core.network import mode
from jaxrl.core.sequences import as_sequences


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Torso(Network):
    """A `Network` from observations to features, as `torso` builds it.

    Attributes:
        spaces: The environment's.
        initial_carry: `n -> carry`, if it is recurrent. Its function is then `obs, carry -> features, carry`.
        unroll: A Haiku function `obs[T, B], starts[T, B], carry -> features[T, B], carry` that gives what `T` steps
            would, with the same params. Where `starts` holds, the step begins from the initial carry.
        record: `carry -> carry`, with None for each part that is not to be stored with every step.
    """

    spaces: Spaces
    initial_carry: Callable[[int], Tree] | None = None
    unroll: Callable[..., tuple[Tree, Tree]] | None = None
    record: Callable[[Tree], Tree] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["recurrent"] = self.initial_carry is not None

    @property
    def example(self) -> tuple[Any, ...]:
        """Its entry in an agent's `networks`."""
        return self, self.spaces.zero_obs(2), *([self.initial_carry(2)] if self.initial_carry else [])

    @functools.cached_property
    def features(self) -> Spaces:
        """The spaces to build policy and critic for, whose observations are its output."""
        inputs = self.example[1:]

        def run(key: jax.Array) -> Tree:
            params, state = self.init_with_state(key, *inputs)
            if jax.tree.leaves(state):  # Its function may take is_training where its core does not.
                self._require_no_statistics(params[self.name], state[self.name], key, inputs)
            return self(params, *inputs, state=state, key=key)

        output = jax.eval_shape(run, jax.random.key(0))
        output = output[0] if self.initial_carry else output
        obs = jax.tree.map(lambda x: Range(np.full(x.shape[1:], -np.inf), np.full(x.shape[1:], np.inf)), output)
        if isinstance(obs, dict) and isinstance(self.spaces.obs, dict):
            obs |= {key: leaf for key, leaf in self.spaces.obs.items() if key in obs}  # Those that bypass it.
        return dataclasses.replace(self.spaces, obs=obs)

    def unrolled(self, apply: Callable[..., Any], obs: Tree, starts: jax.Array, carry: Tree) -> tuple[Tree, Tree]:
        """`unroll`, run by `apply` or `apply.frozen`."""

        def whole(flat: Tree, starts: jax.Array, carry: Tree, is_training: bool) -> tuple[Tree, Tree]:
            assert self.unroll
            obs = as_sequences(self.name, starts.shape, flat)
            return self.unroll(obs, starts, carry, **mode(self.unroll, is_training))

        flat = jax.tree.map(lambda x: x.reshape(starts.size, *x.shape[2:]), obs)  # As a first layer reads them.
        return apply(Network(self.name, whole, precision=self.precision, copy_of=self.copy_of), flat, starts, carry)


def recorder(torso: Network) -> Callable[[Tree], Tree] | None:
    """Its `record`, if it stores only part of its carry."""
    return torso.record if isinstance(torso, Torso) else None
