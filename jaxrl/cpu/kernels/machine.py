"""Compiles nests for a processor, and registers them with XLA."""

import contextlib
import ctypes
import dataclasses
import functools
import hashlib
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import llvmlite.binding as llvm
from llvmlite import ir

from jaxrl.cpu.kernels import ffi, objects, sharing
from jaxrl.cpu.kernels.code import INT, POINTER, VOID, Code
from jaxrl.cpu.kernels.loops import Loops
from jaxrl.cpu.kernels.nest import Nest
from jaxrl.cpu.kernels.threads import RUN, SHARING, Threads

_LOCK = threading.RLock()
_LOADED: set[str] = set()
_AVX512 = "avx512f", "avx512vl", "avx512bw", "avx512dq"


def host_features() -> frozenset[str]:
    """Of the instructions that kernels can use, those that this processor and its operating system have."""
    found = llvm.get_host_cpu_features()
    return frozenset(name for name in ("avx2", "fma", *_AVX512, "avx512bf16") if found.get(name))


@dataclasses.dataclass(frozen=True)
class Machine:
    """What kernels are built for.

    Attributes:
        features: The instructions that they may use, by LLVM's names.
        version: That of XLA's FFI.
        small: Whether the program is, which picks its entry of `sharing.ALLOWED`.
    """

    features: frozenset[str]
    version: tuple[int, int]
    small: bool = False

    @property
    def lanes(self) -> int:
        return 16 if self.features.issuperset(_AVX512) else 8

    @property
    def has_bfloat16(self) -> bool:
        return self.lanes == 16 and "avx512bf16" in self.features

    def name(self, nest: Nest) -> str:
        """It is the same in every process, so a program from JAX's persistent cache finds its kernels."""
        return "jaxrl_" + hashlib.sha256(repr((nest, sorted(self.features), self.small)).encode()).hexdigest()[:24]

    @contextlib.contextmanager
    def loading(self, nests: Iterable[Nest]) -> Iterator[None]:
        """LLVM compiles them during the block. After it, each is a target of the FFI under its `name`."""
        new = {name: nest for nest in nests if (name := self.name(nest)) not in _LOADED}
        if not new:
            yield
            return
        engine = _engine(self.version)
        with ThreadPoolExecutor() as thread:
            code = thread.submit(objects.recipe(list(new), functools.partial(self._module, new), self.features))
            yield
            with _LOCK:
                _add(engine, code.result())
                for name in new.keys() - _LOADED:
                    handler = ctypes.CFUNCTYPE(None)(engine.get_function_address(name))
                    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
                _LOADED.update(new)

    def load(self, nests: Iterable[Nest]) -> None:
        with self.loading(nests):
            pass

    def _module(self, nests: dict[str, Nest]) -> ir.Module:
        module = ir.Module()
        for name, nest in nests.items():
            loops = Loops(nest, self.lanes)
            task = Code(module, f"{name}_task", VOID, POINTER, INT)
            frame, index = task.function.args
            operands = ffi.buffers(task, frame, "operands", len(nest.factors + nest.inputs))
            loops.write(task, index, operands, ffi.buffers(task, frame, "results", len(nest.outputs)))
            task.ret_void()
            handler = Code(module, name, POINTER, POINTER)
            arguments = (
                *handler.function.args,
                task.address,
                INT(loops.tasks),
                INT(loops.tiling.threads),
                INT(int(self.small)),
            )
            handler.ret(handler.intrinsic(RUN, POINTER, *arguments))
        return module


@functools.cache
def _engine(version: tuple[int, int]) -> llvm.ExecutionEngine:
    """It holds the code of all kernels, and `RUN`, which they share."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), objects.target(frozenset()))
    llvm.add_symbol(SHARING, ctypes.addressof(sharing.ALLOWED))
    _add(engine, objects.recipe([RUN, version], lambda: Threads(version).module, frozenset())())
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))  # A helper may be lingering in its code as Python exits.
    return engine


def _add(engine: llvm.ExecutionEngine, code: bytes) -> None:
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
