"""Runs a finished jaxpr, with kernels if it turns out to be lowered for one CPU device.

Only lowering knows the platform and the devices, so the jaxpr travels that far as one primitive.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
from jax.extend.core import Primitive, find_top_trace, jaxpr_as_fun
from jax.interpreters import mlir

from jaxrl.cpu import threefry, work
from jaxrl.cpu.kernels.support import support

_finished = Primitive("finished")
_finished.multiple_results = True
_finished.def_effectful_abstract_eval(lambda *_, program: (program.out_avals, program.effects))
_finished.def_impl(lambda *arguments, program: jaxpr_as_fun(program)(*arguments))  # For `jax.debug_nans`.

with jax.ensure_compile_time_eval():
    _EAGER = find_top_trace(())


def is_outermost() -> bool:
    """Whether a `jax.jit` that is called now is compiled just as it stands, and is not being debugged."""
    config: Any = jax.config
    return find_top_trace(()) is _EAGER and not (
        config.jax_disable_jit or config.jax_debug_nans or config.jax_debug_infs
    )


def run(jaxpr: Any, arguments: Sequence[Any]) -> list[Any]:
    """Call it directly under the outermost `jax.jit`. It cannot be transformed any further."""
    if not _is_of_arrays(jaxpr):
        return jaxpr_as_fun(jaxpr)(*arguments)
    if jaxpr.is_high:  # It has operations that JAX defines in terms of others, such as products.
        jaxpr = jax.jit(jaxpr_as_fun(jaxpr)).trace(*arguments).lojax.jaxpr
    return _finished.bind(*arguments, program=work.live(jaxpr))


def _is_of_arrays(jaxpr: Any) -> bool:
    """JAX must see a mutable reference, or a type of the user's own, in order to turn it into arrays."""
    read = (x.aval for equation, _ in work.equations(jaxpr) for x in (*equation.invars, *equation.outvars))
    has_references = any(isinstance(x, jax.ref.AbstractRef) for x in (*jaxpr.in_avals, *read))
    return not has_references and not any(x.is_high for x in (*jaxpr.in_avals, *jaxpr.out_avals))


def _lower(context: Any, *operands: Any, program: Any) -> Any:
    return mlir.lower_fun(jaxpr_as_fun(program))(context, *operands)


def _lower_for_cpu(context: Any, *operands: Any, program: Any) -> Any:
    module = context.module_context
    # The operands of a kernel would be gathered from all devices, and an exported program must run without jaxrl.
    is_local = module.axis_context.num_devices == 1 and not module.lowering_parameters.for_export
    if is_local and work.has_heavy(program) and (machine := support().machine):
        from jaxrl.cpu.kernels.rewrite import with_kernels

        with with_kernels(program, dataclasses.replace(machine, small=work.is_small(program))) as rewritten:
            return _lower(context, *operands, program=rewritten)
    with threefry.as_one_kernel():
        return _lower(context, *operands, program=program)


def _lower_for_cuda(context: Any, *operands: Any, program: Any) -> Any:
    with threefry.as_one_kernel(platform="cuda"):
        return _lower(context, *operands, program=program)


mlir.register_lowering(_finished, _lower)
mlir.register_lowering(_finished, _lower_for_cpu, platform="cpu")
mlir.register_lowering(_finished, _lower_for_cuda, platform="cuda")
