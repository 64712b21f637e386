"""Runs a function with kernels, and a single nest on buffers that end where the process's memory does."""

import ctypes
import dataclasses
import itertools
import math
import mmap

import jax
import numpy as np
import pytest
from jax.extend.core import jaxpr_as_fun

from jaxrl.cpu import work
from jaxrl.cpu.kernels.support import support

pytest.importorskip("llvmlite")

from jaxrl.cpu.kernels import machine as machines
from jaxrl.cpu.kernels.loops import Loops
from jaxrl.cpu.kernels.rewrite import with_kernels

FEATURES = {"AVX2": {"avx2", "fma"}, "AVX-512": {"avx2", "fma", "avx512f", "avx512vl", "avx512bw", "avx512dq"}}
GUARD = 0xA5


def machine_for(name=None):
    if jax.default_backend() != "cpu" or (host := support().machine) is None:
        pytest.skip(f"This runs on {support().path}")
    if name is None:
        return host
    if not host.features >= FEATURES[name]:
        pytest.skip(f"This processor lacks {name}")
    return dataclasses.replace(host, features=frozenset(FEATURES[name]))


def rewritten(function, arguments, machine):
    """Its results, and the equations of the rewritten program."""
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    leaves = jax.tree.leaves(arguments)
    with with_kernels(work.live(jaxpr), machine) as jaxpr:
        lowered = jax.jit(jaxpr_as_fun(jaxpr)).lower(*leaves)
    results = jax.tree.unflatten(jax.tree.structure(shapes), lowered.compile()(*leaves))
    return results, [equation for equation, _ in work.equations(jaxpr)]


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


class Guarded:
    """An array that touches an unreadable page at one end, and has guard bytes at the other."""

    def __init__(self, values, at_end):
        page, size = mmap.PAGESIZE, values.nbytes
        inner = -(-(size + 256) // page) * page
        memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
        self._inner, start = memory[page:-page], inner - size if at_end else 0
        self._inner[:], self._span = GUARD, slice(start, start + size)
        self.array = self._inner[self._span].view(values.dtype).reshape(values.shape)
        self.array[...] = values
        for offset in (0, page + inner):
            assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + offset), page, 0)

    def is_intact(self):
        return (np.delete(self._inner, self._span) == GUARD).all()


def run_guarded(machine, nest, operands, dtypes, at_end):
    """Calls a loaded nest's tasks directly, with a frame like XLA's."""
    given = [Guarded(x, at_end) for x in operands]
    results = [Guarded(np.full(math.prod(nest.shape), np.nan).astype(dtype), at_end) for dtype in dtypes]
    buffers = [np.array([0, 0, 0, x.array.ctypes.data], np.uint64) for x in given + results]
    pointers = np.array([x.ctypes.data for x in buffers], np.uint64)
    frame = np.zeros(15, np.uint64)
    frame[9], frame[14] = pointers.ctypes.data, pointers[len(given) :].ctypes.data
    address = machines._engine(machine.version).get_function_address(machine.name(nest) + "_task")
    for task in range(Loops(nest, machine.lanes).tasks):
        ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(address)(frame.ctypes.data, task)
    assert all(x.is_intact() for x in given + results)
    for before, after in zip(operands, given, strict=True):
        np.testing.assert_array_equal(before, after.array)
    return [x.array.reshape(nest.shape).copy() for x in results]


def laid_out(rng, shape, axes):
    """The strides of an array that has these axes of `shape` in a random order, and its size."""
    order = rng.permutation(axes).tolist()
    steps = dict(zip(order, itertools.accumulate([1, *(shape[axis] for axis in order)], int.__mul__), strict=False))
    return tuple(steps.get(axis, 0) for axis in range(len(shape))), math.prod(shape[axis] for axis in axes)
