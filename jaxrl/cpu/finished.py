"""Runs a finished jaxpr, with kernels if it turns out to be lowered for one CPU device.

Only lowering knows the platform and the devices, so the jaxpr travels that far as one primitive.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import mlir

from jaxrl.cpu import threefry
from jaxrl.cpu.kernels.support import support

_finished = Primitive("finished")
_finished.multiple_results = True
_finished.def_effectful_abstract_eval(lambda *_, program, threads: (program.out_avals, program.effects))


def run(jaxpr: Any, arguments: Sequence[Any], *, threads: bool = True) -> list[Any]:
    """Call it directly under the outermost `jax.jit`. It cannot be transformed any further."""
    return _finished.bind(*arguments, program=jaxpr, threads=threads)


def _lower(context: Any, *operands: Any, program: Any, threads: bool) -> Any:
    return mlir.lower_fun(jaxpr_as_fun(program))(context, *operands)


def _lower_for_cpu(context: Any, *operands: Any, program: Any, threads: bool) -> Any:
    module = context.module_context
    # The operands of a kernel would be gathered from all devices, and an exported program must run without jaxrl.
    if module.axis_context.num_devices == 1 and not module.lowering_parameters.for_export and support().machine:
        from jaxrl.cpu.kernels.rewrite import rewritten

        program = rewritten(program, dataclasses.replace(support().machine, threads=threads))
    with threefry.as_one_kernel():
        return _lower(context, *operands, program=program, threads=threads)


mlir.register_lowering(_finished, _lower)
mlir.register_lowering(_finished, _lower_for_cpu, platform="cpu")
