"""Runs networks for the length of one call, so that no loss mentions params, state or dropout keys."""

import collections
import copy
import zlib
from collections.abc import Callable, Hashable
from typing import Any, Self, TypeVar

import jax
from jax import Array
from jax.extend.core import get_opaque_trace_state

from jaxrl.core.network import Network
from jaxrl.core.transition import Transition
from jaxrl.core.types import Params, State, Tree

T = TypeVar("T")


def named_key(key: Array, name: str) -> Array:
    """The random stream of `key` that belongs to `name`, whatever other streams are drawn."""
    return jax.random.fold_in(key, zlib.crc32(name.encode()) >> 1)


def _distinct(tree: T) -> T:
    """Copies an array that fills several fields. Fields are told apart by identity, and must be as under `jit`."""
    leaves, structure = jax.tree.flatten(tree)
    ids = list(map(id, leaves))
    leaves = [x if ids.index(id(x)) == i else jax.numpy.copy(x) for i, x in enumerate(leaves)]
    return jax.tree.unflatten(structure, leaves)


class Apply:
    """`apply(network, *inputs)` trains the network; `apply.frozen(network, *inputs)` only evaluates it.

    A forward pass on the same inputs runs once, however many terms ask for it. Inside a `vmap` or `grad` that
    a loss opens itself, nothing is remembered and new network state is dropped, since its tracers would leak.

    Attributes:
        params: Every network's parameters.
        state: Every network's state, with the updates of the forward passes so far.
        trained: The names of the networks that have run with gradients.
    """

    def __init__(self, params: Params, state: State | None, key: Array) -> None:
        self.params = params
        self.state = dict(state or {})
        self.trained: set[str] = set()
        self._initial_state = dict(self.state)
        self._key = key
        self._level = get_opaque_trace_state()
        self._results: dict[Hashable, tuple[Any, Any]] = {}
        self._batch_fields: dict[int, str] = {}
        self._term = ""
        self._calls: collections.Counter[str] = collections.Counter()

    def __call__(self, network: Network, *inputs: Tree) -> Any:
        """The network's output in training mode."""
        self.trained.add(network.name)
        return self._once((network.name, id(network.fn), "train"), inputs, lambda: self._train(network, inputs))

    def frozen(self, network: Any, *inputs: Tree) -> Any:
        """The network's output in evaluation mode. Gradients reach the inputs but not the parameters.

        A plain number is returned as it is, so a field can hold either a float or a `Scalar`.
        """
        if not isinstance(network, Network):
            return network

        def evaluate() -> Any:
            params, key = jax.lax.stop_gradient(self.params), self._deal(f"{network.name}/frozen", inputs)
            return network(params, *inputs, state=self._initial_state, key=key)

        return self._once((network.name, id(network.fn), "frozen"), inputs, evaluate)

    def weights(self, network: Network) -> Tree:
        """The network's own parameters, for a penalty that trains them."""
        self.trained.add(network.name)
        return self.params[network.name]

    def flat(self, batch: Transition) -> Transition:
        """`batch` with one batch axis. Every term gets the same arrays, so their forward passes are shared."""
        flat = self._once("flat", batch, lambda: _distinct(batch.flatten()))
        if self._at_own_level():
            self._batch_fields.update((id(x), jax.tree_util.keystr(at)) for at, x in jax.tree.leaves_with_path(flat))
        return flat

    def for_term(self, name: str) -> Self:
        """A view that shares all results and state, and deals keys that no other term's calls affect."""
        view = copy.copy(self)
        view._term, view._calls = name, collections.Counter()
        return view

    def _train(self, network: Network, inputs: tuple[Tree, ...]) -> Any:
        key = self._deal(network.name, inputs)
        output, state = network.forward(self.params, self.state, key, inputs, is_training=True)
        if jax.tree.leaves(state) and self._at_own_level():
            self.state[network.name] = jax.lax.stop_gradient(state)
        return output

    def _deal(self, name: str, inputs: tuple[Tree, ...]) -> Array:
        # A pass over fields of the batch may be shared, so its key cannot depend on the term that asks first.
        fields = [self._batch_fields.get(id(x)) for x in jax.tree.leaves(inputs)]
        if all(fields):
            return named_key(self._key, f"{name}{fields}")
        self._calls[name] += 1
        return named_key(self._key, f"{self._term}/{name}/{self._calls[name]}")

    def _once(self, what: Hashable, inputs: Tree, compute: Callable[[], T]) -> T:
        leaves, structure = jax.tree.flatten(inputs)
        signature = (what, structure, tuple(map(id, leaves)))
        if not self._at_own_level():
            return compute()
        if signature not in self._results:
            self._results[signature] = compute(), leaves  # Holding the leaves keeps their ids unique.
        return self._results[signature][0]

    def _at_own_level(self) -> bool:
        return get_opaque_trace_state() == self._level
