"""Compiles nests for a processor, and registers them with XLA."""

import ctypes
import dataclasses
import functools
import hashlib
import threading
from collections.abc import Iterable

import jax
import llvmlite.binding as llvm
from llvmlite import ir

from jaxrl.cpu.kernels import ffi
from jaxrl.cpu.kernels.code import INT, POINTER, VOID, Code
from jaxrl.cpu.kernels.loops import Loops
from jaxrl.cpu.kernels.nest import Nest
from jaxrl.cpu.kernels.threads import RUN, Threads

_LOCK = threading.Lock()
_LOADED: set[str] = set()
_AVX512 = "avx512f", "avx512vl", "avx512bw", "avx512dq"


def host_features() -> set[str]:
    """Of the instructions that kernels can use, those that this processor and its operating system have."""
    found = llvm.get_host_cpu_features()
    return {name for name in ("avx2", "fma", *_AVX512, "avx512bf16") if found.get(name)}


@dataclasses.dataclass(frozen=True)
class Machine:
    """What kernels are built for.

    Attributes:
        features: The instructions that they may use, by LLVM's names.
        version: That of XLA's FFI.
        threads: Whether a large kernel is shared with the threads of XLA's pool.
    """

    features: frozenset[str]
    version: tuple[int, int]
    threads: bool = True

    @property
    def lanes(self) -> int:
        return 16 if self.features.issuperset(_AVX512) else 8

    def name(self, nest: Nest) -> str:
        """It is the same in every process, so a program from JAX's persistent cache finds its kernels."""
        return "jaxrl_" + hashlib.sha256(repr((nest, sorted(self.features), self.threads)).encode()).hexdigest()[:24]

    def load(self, nests: Iterable[Nest]) -> None:
        """Makes each a target of the FFI under its `name`."""
        with _LOCK:
            new = {name: nest for nest in nests if (name := self.name(nest)) not in _LOADED}
            if not new:
                return
            module = ir.Module()
            for name, nest in new.items():
                self._write(module, name, nest)
            engine = _engine(self.version)
            _add(engine, module, self.features)
            for name in new:
                handler = ctypes.CFUNCTYPE(None)(engine.get_function_address(name))
                jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
            _LOADED.update(new)

    def _write(self, module: ir.Module, name: str, nest: Nest) -> None:
        loops = Loops(nest, self.lanes, pairs=self.lanes == 16 and "avx512bf16" in self.features)
        code = Code(module, f"{name}_task", VOID, POINTER, INT)
        frame, task = code.function.args
        operands = ffi.buffers(code, frame, "operands", len(nest.factors + nest.inputs))
        loops.write(code, task, operands, ffi.buffers(code, frame, "results", len(nest.outputs)))
        code.ret_void()
        handler, threads = Code(module, name, POINTER, POINTER), loops.tiling.threads if self.threads else 1
        code.function.type = POINTER
        handler.ret(
            handler.intrinsic(RUN, POINTER, *handler.function.args, code.function, INT(loops.tasks), INT(threads))
        )


@functools.cache
def _engine(version: tuple[int, int]) -> llvm.ExecutionEngine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    engine, module = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target(frozenset())), ir.Module()
    Threads(module, version)
    _add(engine, module, frozenset())
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # A helper may be lingering in its code as Python exits.
    return engine


def _target(features: frozenset[str]) -> llvm.TargetMachine:
    import os

    enabled = ",".join(f"+{name}" for name in sorted(features))
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        "x86-64", enabled, opt=int(os.environ.get("KO", 1)), jit=True
    )


def _add(engine: llvm.ExecutionEngine, module: ir.Module, features: frozenset[str]) -> None:
    target, parsed = _target(features), llvm.parse_assembly(str(module))
    parsed.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()  # It moves variables into registers. The loops need no other optimization.
    passes.run(parsed, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    engine.add_object_file(llvm.ObjectFileRef.from_data(target.emit_object(parsed)))
    engine.finalize_object()
