"""The pass: a jaxpr in, and out the same with calls to kernels."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Primitive, Var, jaxprs_in_params, no_effects
from jax.extend.core.primitives import remat_p
from jax.interpreters import mlir

from jaxrl.cpu import threefry, work
from jaxrl.cpu.kernels.groups import Groups, Kernel
from jaxrl.cpu.kernels.inlining import Inlined
from jaxrl.cpu.kernels.machine import Machine
from jaxrl.cpu.kernels.nest import Access, Nest, Step, dense
from jaxrl.errors import warn_once

# The primitives whose jaxprs are run as they stand. Those of any other, such as a reduction's, are left alone.
_CONTROL = {"while", "scan", "cond", "jit", remat_p.name, "shard_map"}

kernel_p = Primitive("kernel")
kernel_p.multiple_results = True
kernel_p.def_abstract_eval(lambda *_, results, **__: results)


def _lower(context: Any, *operands: Any, target: str, in_place: tuple, results: tuple) -> Any:
    return jax.ffi.ffi_lowering(target, operand_output_aliases=dict(in_place))(context, *operands)


light_loop_p = Primitive("light_loop")
light_loop_p.multiple_results = True
light_loop_p.def_effectful_abstract_eval(lambda *_, loop: ([x.aval for x in loop.outvars], loop.effects))


def _lower_light_loop(context: Any, *operands: Any, loop: JaxprEqn) -> Any:
    """XLA can compile it into one function only if it calls no kernel, not even for the hash."""
    with threefry.as_one_kernel():
        return mlir.lower_fun(functools.partial(loop.primitive.bind, **loop.params))(context, *operands)


mlir.register_lowering(kernel_p, _lower, platform="cpu")
mlir.register_lowering(light_loop_p, _lower_light_loop, platform="cpu")


@contextlib.contextmanager
def with_kernels(jaxpr: Any, machine: Machine) -> Iterator[Any]:
    """The rewritten jaxpr, to be lowered inside the block. Its kernels are ready when the block ends."""
    nests: list[Nest] = []
    hashes: list[Nest] = []
    try:
        jaxpr = _rewritten(jaxpr, machine, nests)
    except Exception as error:
        warn_once(f"A program runs on plain XLA, since jaxrl's kernels could not be planned for it: {error!r}")
        nests.clear()
    with machine.loading(nests), threefry.as_one_kernel(functools.partial(_lower_hash, machine, hashes)):
        yield jaxpr
    machine.load(hashes)


def _lower_hash(machine: Machine, nests: list[Nest], context: Any, *operands: Any) -> Any:
    """The random generator's hash, which no jaxpr shows. As a `map` it would double the cost of calling a program."""
    if 0 in (shape := context.avals_out[0].shape):
        return mlir.lower_fun(lambda *_: [np.zeros(shape, np.uint32)] * 2)(context, *operands)
    inputs = tuple(Access((0,) * (len(shape) - x.ndim) + dense(x.shape)) for x in context.avals_in)
    steps = Step("hash", (0, 1, 2, 3)), Step("first", (4,)), Step("second", (4,))
    nests.append(Nest(shape, inputs=inputs, steps=steps, outputs=(5, 6)).merged())
    return jax.ffi.ffi_lowering(machine.name(nests[-1]))(context, *operands)


def _rewritten(closed: Any, machine: Machine, nests: list[Nest]) -> Any:
    jaxpr = work.opened(closed)
    if not work.has_heavy(jaxpr):
        return closed

    def within(x: Any) -> Any:
        return tuple(map(within, x)) if type(x) is tuple else _rewritten(x, machine, nests) if hasattr(x, "eqns") else x

    def rewritten(x: JaxprEqn) -> JaxprEqn:
        if x.primitive.name in ("while", "scan") and not any(map(work.has_heavy, jaxprs_in_params(x.params))):
            return x.replace(primitive=light_loop_p, params={"loop": x})
        is_control = x.primitive.name in _CONTROL
        return x.replace(params={name: within(value) for name, value in x.params.items()}) if is_control else x

    program, before = Inlined(jaxpr), len(nests)
    equations = list(map(rewritten, program.equations))
    makers = {x: equation for equation in equations for x in equation.outvars}
    groups = Groups(program, machine)
    for kernel in groups.kernels() if groups.is_heavy or len(nests) > before else ():
        nests.append(kernel.nest)
        makers.update(dict.fromkeys(kernel.results, _call(kernel, makers[kernel.results[0]], machine)))
    if len(nests) == before:
        return closed
    roots = [x for x in equations if x.effects] + _makers_of(program.results, makers)
    jaxpr = jaxpr.replace(eqns=list(_in_order(roots, makers)), outvars=program.results)
    return work.closed_like(closed, jaxpr)


def _call(kernel: Kernel, like: JaxprEqn, machine: Machine) -> JaxprEqn:
    params: dict[str, Any] = {"target": machine.name(kernel.nest), "in_place": tuple(kernel.in_place.items())}
    params["results"] = tuple(x.aval for x in kernel.results)
    return like.replace(
        primitive=kernel_p, invars=kernel.operands, outvars=kernel.results, params=params, effects=no_effects
    )


def _makers_of(atoms: Sequence[Any], makers: dict[Var, JaxprEqn]) -> list[JaxprEqn]:
    return [makers[x] for x in atoms if isinstance(x, Var) and x in makers]


def _in_order(roots: list[JaxprEqn], makers: dict[Var, JaxprEqn]) -> Iterator[JaxprEqn]:
    """The roots and all that they need, each after its operands."""
    seen, waiting = set(), [(x, False) for x in reversed(roots)]
    while waiting:
        equation, is_ready = waiting.pop()
        if is_ready:
            yield equation
        elif id(equation) not in seen:
            seen.add(id(equation))
            waiting += [(equation, True), *((x, False) for x in reversed(_makers_of(equation.invars, makers)))]
