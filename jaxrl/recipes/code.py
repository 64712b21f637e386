"""Tells the user's code from a library's, and reduces it to what it does."""

import dis
import os
import site
import sys
import sysconfig
import types
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).parents[1]

_FOLDERS = (PACKAGE, sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_LIBRARIES = ("<frozen", *(f"{folder}{os.sep}" for folder in _FOLDERS))
_OPERATIONS = ("BINARY", "UNARY", "COMPARE", "IS_OP", "CONTAINS_OP", "CALL", "BUILD", "DICT_MERGE")


def is_users(thing: Any) -> bool:
    """Whether a function, class or module was written outside jaxrl and the installed libraries."""
    if isinstance(thing, types.FunctionType):
        return not thing.__code__.co_filename.startswith(_LIBRARIES)
    module = sys.modules.get(thing.__module__) if isinstance(thing, type) else thing
    if not isinstance(module, types.ModuleType):
        return False
    file = vars(module).get("__file__")
    return not file.startswith(_LIBRARIES) if file else module.__name__ == "__main__"  # A notebook has no file.


def steps(code: types.CodeType, numbers: dict[str, int] | None = None) -> list[tuple[str, Any]]:
    """The names, constants, operators and tests of some code: what stays when it is moved, commented or laid out anew.

    Local variables are numbered, so that they can be renamed.
    """
    numbers = {} if numbers is None else numbers
    for name in (*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], *code.co_freevars):
        numbers.setdefault(name, len(numbers))
    found: list[tuple[str, Any]] = []
    for x in dis.get_instructions(code):
        value = code.co_consts[x.arg] if x.opcode in dis.hasconst and x.arg is not None else x.argval
        if isinstance(value, types.CodeType):
            found += steps(value, numbers)
        elif x.opname == "STORE_NAME" and value in ("__doc__", "__firstlineno__"):  # Of a class inside a function.
            found.pop()
        elif x.opcode in dis.hasconst or x.opname == "LOAD_SMALL_INT":
            found.append(("constant", sorted(map(repr, value)) if isinstance(value, frozenset) else value))
        elif x.opcode in dis.hasname:
            found.append(("global" if x.opname == "LOAD_GLOBAL" else "name", value))
        elif x.opcode in (*dis.haslocal, *dis.hasfree):
            names = value if isinstance(value, tuple) else [value]
            found += [("local", numbers.setdefault(name, len(numbers))) for name in names]
        elif "_IF_" in x.opname:
            found.append(("if", x.opname.partition("_IF_")[2].removesuffix("_OR_POP")))
        elif x.opname.startswith(_OPERATIONS):
            found.append((x.opname, x.arg))
    return found
