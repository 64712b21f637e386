"""Times one gradient step of an objective: eager, jitted, or jitted and vmapped."""

import functools
from collections.abc import Callable
from time import perf_counter
from typing import Any

import jax
import numpy as np
import optax
from jax import Array

from jaxrl.bench.check import difference, on_plain_cpu
from jaxrl.bench.device import MemoryWatch, program_bytes
from jaxrl.bench.flops import jaxpr_flops, matmul_flops
from jaxrl.bench.result import Row
from jaxrl.bench.timing import sample, summary, timed
from jaxrl.core import Objective, Params, State, Transition, Tree
from jaxrl.cpu.jit import jit
from jaxrl.errors import UsageError
from jaxrl.limits import device_memory, readable_bytes, size_in_bytes

Call = Callable[[], Tree]

_ADAM = optax.adam(3e-4)


class GradientStep:
    """The loss, its gradient for the networks that it trains, and Adam's update of those.

    Inputs are prepared in NumPy, which compiles nothing. Every call gets the same ones, so nothing can diverge.
    """

    def __init__(
        self, name: str, objective: Objective, params: Params, batch: Transition, state: State | None = None
    ) -> None:
        if not isinstance(objective, Objective):
            raise UsageError(f"Expected an Objective, such as rl.PPOClip(policy); got {type(objective).__name__}.")
        if not isinstance(params, dict):
            raise UsageError(f"params must be a dict, as from network.init(...); got {type(params).__name__}.")
        if not isinstance(batch, Transition) or not batch.shape or 0 in batch.shape:
            given = repr(batch) if isinstance(batch, Transition) else type(batch).__name__
            raise UsageError(f"batch must be a Transition with a batch axis and at least one sample; got {given}.")
        names = objective.trains(params, batch, state)
        if not names:
            raise UsageError(f"{objective.name} trains no network, so it has no gradient to time.")
        self.name, self.objective, self.batch_size = name or objective.name, objective, batch.shape[-1]
        trained = {name: params[name] for name in names}
        frozen = {name: x for name, x in params.items() if name not in names}
        moments = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(_ADAM.init, trained))
        self._weights, self._batch = jax.tree.map(np.asarray, ((trained, frozen, state, moments), batch))
        self._plain = jax.jit(lambda *arguments: _gradient(self(*arguments)))

    def __call__(self, weights: Tree, batch: Transition, key: Array) -> Tree:
        """The loss, and the new params, network state and optimizer state."""
        trained, frozen, state, moments = weights
        gradient = jax.value_and_grad(lambda x: self.objective(frozen | x, batch, key, state), has_aux=True)
        (loss, aux), grads = gradient(trained)
        updates, moments = _ADAM.update(grads, moments)
        return loss, optax.apply_updates(trained, updates), aux.state, moments

    def arguments(self, batch_size: int, members: int | None = None) -> tuple[Tree, Transition, Array]:
        """With the batch's last axis cut or repeated to `batch_size`, and a copy of everything for each member."""
        _require_room((members or 1) * size_in_bytes(self._batch) * batch_size // self.batch_size)
        index, axis = np.arange(batch_size) % self.batch_size, len(self._batch.shape) - 1
        arrays, key = (self._weights, jax.tree.map(lambda x: x.take(index, axis), self._batch)), jax.random.key(0)
        if members:
            arrays = jax.tree.map(lambda x: np.broadcast_to(x, (members, *x.shape)), arrays)
        return *arrays, jax.random.split(key, members) if members else key

    def measure(self, mode: str, members: int, batch_size: int, seconds: float, check: bool = False) -> Row:
        """The row for a mode: "eager", "jit" or "vmap". With `check`, the timed call is compared with the CPU's.

        Raises:
            MemoryError: If it cannot fit on the device.
        """
        arguments = self.arguments(batch_size, members if mode == "vmap" else None)
        # A new function each time, of which JAX remembers nothing.
        function = jax.vmap(self) if mode == "vmap" else functools.partial(self)
        call, figures = (_eager if mode == "eager" else _compiled)(function, arguments, seconds)
        if check:
            figures["difference"] = self._difference(_gradient(call()), arguments[-1], batch_size)
        return Row(name=self.name, mode=mode, members=members, batch_size=batch_size, steps=members, **figures)

    def _difference(self, gradient: Tree, key: Array, batch_size: int) -> float | None:
        """Of several members the last is compared, since a fault in batching is likeliest to spare the first."""
        if key.shape:
            gradient, key = jax.tree.map(lambda x: np.asarray(x)[-1], gradient), key[-1]
        reference = on_plain_cpu(self._plain, *self.arguments(batch_size)[:2], key)
        return None if reference is None else difference(gradient, reference)


def _gradient(results: Tree) -> Tree:
    """Up to a factor, since Adam's moments start at 0. The new params would show little but its signs."""
    return results[-1][0].mu


def _compiled(function: Callable[..., Tree], arguments: Tree, seconds: float) -> tuple[Call, dict[str, Any]]:
    jitted, began = jit(function), perf_counter()
    program = jitted.lower(*arguments).compile()
    figures = {"compile_seconds": perf_counter() - began, "flops": matmul_flops(function, *arguments)}
    analysis = program.memory_analysis()
    _require_room(program_bytes(analysis))
    watch = MemoryWatch()
    # Through jit, as in a user's loop. The compiled program itself refuses a batch that holds a distribution.
    call = functools.partial(jitted, *jax.device_put(arguments))
    return call, figures | summary(sample(call, seconds)) | watch.read([analysis])


def _eager(function: Callable[..., Tree], arguments: Tree, seconds: float) -> tuple[Call, dict[str, Any]]:
    jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    # Backpropagation keeps most intermediate values alive, and no compiler says how many.
    _require_room(size_in_bytes([x.aval for equation in jaxpr.eqns for x in equation.outvars]) // 2)
    watch = MemoryWatch()
    call = functools.partial(function, *jax.block_until_ready(jax.device_put(arguments)))
    jax.clear_caches()  # Each primitive is compiled on its own, and earlier work would have paid for most.
    first, figures = timed(call), summary(sample(call, seconds))
    figures |= {"compile_seconds": max(first - figures["median_seconds"], 0), "flops": jaxpr_flops(jaxpr)}
    return call, figures | watch.read()


def _require_room(size: int) -> None:
    if size > (room := 0.8 * device_memory()):
        raise MemoryError(f"it needs {readable_bytes(size)}, and the device has room for {readable_bytes(room)}")
