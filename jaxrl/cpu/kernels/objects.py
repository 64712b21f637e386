"""Turns LLVM IR into object code, which is kept in JAX's persistent compilation cache if that is on."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import llvmlite.binding as llvm
from llvmlite import ir

import jaxrl.files as files


def target(features: frozenset[str]) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    enabled = ",".join(f"+{name}" for name in sorted(features))
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine("x86-64", enabled, opt=1, jit=True)


def recipe(names: list[Any], write: Callable[[], ir.Module], features: frozenset[str]) -> Callable[[], bytes]:
    """A function that gives the code of the module with these `names`. It hardly needs Python's lock."""
    path = _path(names)
    with contextlib.suppress(OSError):
        if path and (kept := path.read_bytes())[:32] == hashlib.sha256(kept[32:]).digest():
            return lambda: kept[32:]
    return functools.partial(_compiled, str(write()), features, path)


def _compiled(text: str, features: frozenset[str], path: Path | None) -> bytes:
    machine, module = target(features), llvm.parse_assembly(text)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # It moves variables into registers. The loops need no other optimization.
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    code = machine.emit_object(module)
    if path:
        with contextlib.suppress(OSError), files.replacing(path) as file:
            file.write(hashlib.sha256(code).digest() + code)
    return code


def _path(names: list[Any]) -> Path | None:
    config: Any = jax.config
    if not (config.jax_enable_compilation_cache and config.jax_compilation_cache_dir):
        return None
    key = hashlib.sha256(repr((names, llvm.llvm_version_info, files.source_checksum())).encode()).hexdigest()
    return Path(config.jax_compilation_cache_dir) / f"jaxrl_kernels-{key}-cache"
