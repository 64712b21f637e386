"""The structures in `ffi.py` against the header of the installed jaxlib, as a C compiler lays it out."""

import shutil
import subprocess

import jax
import pytest

from tests.cpu.kernels.support import machine_for

FIELDS = {
    "_VERSION": ("XLA_FFI_Api_Version", {"major": "major_version", "minor": "minor_version"}),
    "_METADATA": ("XLA_FFI_Metadata", {"version": "api_version", "traits": "traits"}),
    "_EXTENSION": ("XLA_FFI_Metadata_Extension", {"kind": "extension_base.type", "metadata": "metadata"}),
    "_BUFFER": ("XLA_FFI_Buffer", {"data": "data"}),
    "_BUFFERS": ("XLA_FFI_Args", {"buffers": "args"}),
    "_FRAME": (
        "XLA_FFI_CallFrame",
        {"extension": "extension_start", "api": "api", "context": "ctx", "operands": "args", "results": "rets"},
    ),
    "_API": (
        "XLA_FFI_Api",
        {
            "error_destroy": "XLA_FFI_Error_Destroy",
            "schedule": "XLA_FFI_ThreadPool_Schedule",
            "count_threads": "XLA_FFI_ThreadPool_NumThreads",
        },
    ),
}
OTHERS = [
    "XLA_FFI_Extension_Metadata == 1",
    "offsetof(XLA_FFI_Rets, rets) == offsetof(XLA_FFI_Args, args)",
    "offsetof(XLA_FFI_Error_Destroy_Args, error) == 16 && XLA_FFI_Error_Destroy_Args_STRUCT_SIZE == 24",
    "offsetof(XLA_FFI_ThreadPool_Schedule_Args, task) == 24 && XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE == 40",
    "offsetof(XLA_FFI_ThreadPool_NumThreads_Args, ctx) == 16 && XLA_FFI_ThreadPool_NumThreads_Args_STRUCT_SIZE == 32",
]


def disagreements(include):
    from jaxrl.cpu.kernels import ffi, objects

    layout, facts = objects.target(frozenset()).target_data, list(OTHERS)
    for name, (theirs, fields) in FIELDS.items():
        ours = getattr(ffi, name)
        for field, member in fields.items():
            facts.append(
                f"offsetof({theirs}, {member}) == {ours.type.get_element_offset(layout, ours.names.index(field))}"
            )
    source = '#include "xla/ffi/api/c_api.h"\n' + "".join(f'_Static_assert({fact}, "{fact}");\n' for fact in facts)
    command = ["cc", "-fsyntax-only", "-w", f"-I{include}", "-xc", "-"]
    return subprocess.run(command, input=source, text=True, capture_output=True).stderr


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_every_field_lies_where_the_header_has_it():
    machine_for()
    assert not disagreements(jax.ffi.include_dir())
