"""The structures of XLA's `xla/ffi/api/c_api.h`, as far as kernels use them, and code that reads them."""

from collections.abc import Sequence

from llvmlite import ir

from jaxrl.cpu.kernels.code import INT, INT32, POINTER, Code


class Struct:
    """A C structure, or its first fields."""

    def __init__(self, **fields: ir.Type) -> None:
        self.names, self.type = list(fields), ir.LiteralStructType(fields.values())

    def field(self, code: Code, pointer: ir.Value, name: str) -> ir.Value:
        return code.gep(pointer, [INT32(0), INT32(self.names.index(name))], source_etype=self.type)

    def get(self, code: Code, pointer: ir.Value, name: str) -> ir.Value:
        return code.load(self.field(code, pointer, name), typ=self.type.elements[self.names.index(name)])

    def set(self, code: Code, pointer: ir.Value, **values: ir.Value) -> None:
        for name, value in values.items():
            code.store(value, self.field(code, pointer, name))


_HEAD = {"size": INT, "extension": POINTER}
_METADATA_EXTENSION = 1
_VERSION = Struct(**_HEAD, major=INT32, minor=INT32)
_METADATA = Struct(size=INT, version=_VERSION.type, traits=INT32)
_EXTENSION = Struct(size=INT, kind=INT32, following=POINTER, metadata=POINTER)
_BUFFER = Struct(**_HEAD, dtype=INT32, data=POINTER)
_BUFFERS = Struct(**_HEAD, count=INT, kinds=POINTER, buffers=POINTER)
_FRAME = Struct(**_HEAD, api=POINTER, context=POINTER, stage=INT32, operands=_BUFFERS.type, results=_BUFFERS.type)
_FUNCTIONS = "error_create error_get error_destroy handler_register stream_get type_register context_get state_set "
_FUNCTIONS += "state_get memory_allocate memory_free schedule count_threads"
_API = Struct(**_HEAD, version=_VERSION.type, internal=POINTER, **dict.fromkeys(_FUNCTIONS.split(), POINTER))


def buffers(code: Code, frame: ir.Value, which: str, count: int) -> list[ir.Value]:
    """The addresses of a call's "operands" or "results"."""
    array = _BUFFERS.get(code, _FRAME.field(code, frame, which), "buffers")
    return [_BUFFER.get(code, code.load(code.at(array, INT(i), POINTER), typ=POINTER), "data") for i in range(count)]


def answer_metadata(code: Code, frame: ir.Value, version: tuple[int, int]) -> None:
    """XLA first calls a handler only to ask for its version. For such a call, this answers and returns."""
    extension = _FRAME.get(code, frame, "extension")
    with code.if_then(code.icmp_unsigned("!=", extension, POINTER(None)), likely=False):
        kind = _EXTENSION.get(code, extension, "kind")
        with code.if_then(code.icmp_signed("==", kind, INT32(_METADATA_EXTENSION))):
            metadata = _EXTENSION.get(code, extension, "metadata")
            _VERSION.set(
                code, _METADATA.field(code, metadata, "version"), major=INT32(version[0]), minor=INT32(version[1])
            )
            _METADATA.set(code, metadata, traits=INT32(0))
            code.ret(POINTER(None))


def count_threads(code: Code, frame: ir.Value) -> ir.Value:
    """The size of XLA's pool, or 1 if this call has none."""
    count = code.variable(INT(1))
    _request(code, frame, "count_threads", count)
    return code.load(count)


def schedule(code: Code, frame: ir.Value, function: ir.Value, argument: ir.Value) -> None:
    """Has a thread of XLA's pool call `function(argument)`."""
    _request(code, frame, "schedule", function, argument)


def _request(code: Code, frame: ir.Value, name: str, *fields: ir.Value) -> None:
    """A kernel can do without the pool, so an error is dropped."""
    error = _call(code, frame, name, [_FRAME.get(code, frame, "context"), *fields])
    with code.if_then(code.icmp_unsigned("!=", error, POINTER(None)), likely=False):
        _call(code, frame, "error_destroy", [error])


def _call(code: Code, frame: ir.Value, name: str, pointers: Sequence[ir.Value]) -> ir.Value:
    values = [INT(8 * (2 + len(pointers))), POINTER(None), *pointers]
    arguments = ir.LiteralStructType([x.type for x in values])(None)
    for position, value in enumerate(values):
        arguments = code.insert_value(arguments, value, position)
    return code.call_pointer(_API.get(code, _FRAME.get(code, frame, "api"), name), POINTER, code.variable(arguments))
