"""Lists the public API, one fact a line. `python -m tests.public_api` writes the list to `public_api.txt`."""

import argparse
import dataclasses
import inspect
import re
import types
from pathlib import Path

import jaxrl as rl
from jaxrl.bench.plans import SuiteOptions
from jaxrl.cli.main import _COMMANDS
from jaxrl.core.apply import Apply
from jaxrl.core.spaces import Spaces
from jaxrl.envs.registry import TASKS
from jaxrl.training.options import SweepOptions, TrainOptions
from tests.cli.support import parser_of

SNAPSHOT = Path(__file__).with_suffix(".txt")
HANDED_OUT = {"apply": Apply, "env.spaces": Spaces}  # Users never import these, but their code is given them.
OPTIONS = {"rl.train": TrainOptions, "rl.sweep": SweepOptions, "rl.bench.suite": SuiteOptions}  # What their ** takes.
OPERATORS = re.compile("__(call|getitem|iter|len|neg|r?(add|sub|mul|truediv|or))__")


def public_names():
    """Each public object, by the name under which a user reaches it."""
    names = {f"rl.{name}": getattr(rl, name) for name in rl.__all__}
    modules = {name: names.pop(name) for name, x in list(names.items()) if isinstance(x, types.ModuleType)}
    return names | {f"{name}.{x}": getattr(module, x) for name, module in modules.items() for x in module.__all__}


def facts(names):
    """What programs may rely on in these objects. A key's owner is what comes before its parenthesis."""
    found = {}
    for name, member in names.items():
        if isinstance(member, type):
            found |= _class(name, member, [x for x in names.values() if isinstance(x, type)])
        elif callable(member):
            options = _parameters(name, OPTIONS[name]) if name in OPTIONS else {}
            found |= {name: "function"} | options | _parameters(name, member)
        else:
            found[name] = type(member).__name__
    return found


def _class(name, cls, public):
    found = {name: "class"}
    bases = [base for base in cls.__mro__[1:-1] if base in public or not _is_ours(base, cls)]
    for base in bases:
        if base in public or base in cls.__bases__:
            found[f"{name} extends {base.__name__}"] = "base"
    if name not in HANDED_OUT and (inspect.isfunction(cls.__init__) or issubclass(cls, tuple)):
        arguments = _parameters(name, cls if issubclass(cls, tuple) else types.MethodType(cls.__init__, cls), cls)
        if not any("(_" in key for key in arguments):  # Users are given such objects, and never build them.
            found |= arguments
    inherited = [_members(name, base) for base in bases if base in public]
    inherited_fields = {x for base in bases if base in public for x in getattr(base, "__dataclass_fields__", ())}
    own_fields = set(getattr(cls, "__dataclass_fields__", ())) - inherited_fields
    for member, lines in _members(name, cls).items():
        if not inherited or member in own_fields or inherited[0].get(member) != lines:  # An override may come and go.
            found |= lines
    return found


def _is_ours(base, cls):
    return base.__module__.split(".")[0] == cls.__module__.split(".")[0]


def _members(name, cls):
    found = {}
    for base in reversed([base for base in cls.__mro__ if _is_ours(base, cls)]):
        for member, value in (dict.fromkeys(inspect.get_annotations(base)) | dict(vars(base))).items():
            if member.startswith("_") and not OPERATORS.fullmatch(member):
                continue
            key, field = f"{name}.{member}", member in getattr(cls, "__dataclass_fields__", ())
            if field or not (inspect.isfunction(value) or isinstance(value, classmethod | staticmethod)):
                found[member] = {key: "attribute"}  # A field, a property and a constant are all read alike.
            else:
                bound = types.MethodType(value, cls) if inspect.isfunction(value) else getattr(cls, member)
                found[member] = {key: "method"} | _parameters(key, bound)
    return found


def _parameters(name, function, cls=None):
    found = {}
    for position, x in enumerate(inspect.signature(function).parameters.values()):
        if x.kind in (x.VAR_POSITIONAL, x.VAR_KEYWORD):
            found[f"{name}({'*' if x.kind is x.VAR_POSITIONAL else '**'})"] = "any more"
            continue
        kind = {x.KEYWORD_ONLY: "keyword", x.POSITIONAL_ONLY: f"only at {position}"}.get(x.kind, f"at {position}")
        default = cls.__dataclass_fields__[x.name].default_factory() if repr(x.default) == "<factory>" else x.default
        found[f"{name}({x.name})"] = f"{kind}, required" if default is x.empty else f"{kind} = {_shown(default)}"
    return found


def _shown(value):
    """Text that is the same in every process and version of Python."""
    if dataclasses.is_dataclass(value):
        fields = ", ".join(_shown(getattr(value, field.name)) for field in dataclasses.fields(value))
        return f"{type(value).__name__}({fields})"
    if isinstance(value, tuple) and any(map(callable, value)):
        return f"({', '.join(map(_shown, value))})"
    return value.__name__ if callable(value) else repr(value)


def commands():
    """Every command and flag. The defaults of an agent's flags are those of its recipe."""
    of_agents = {name for recipe in rl.agents.RECIPES.values() for name in recipe.settings.rules()}
    found = {}
    for command in _COMMANDS:
        name, parser = f"jaxrl {command}", parser_of(command)
        found[name] = "command"
        for position, x in enumerate(x for x in parser._actions if not x.option_strings):
            needed = ", required" * (x.nargs in (None, "+"))
            found[f"{name}({x.dest})"] = f"at {position}, takes {x.nargs or 1}{needed}"
        for x in parser._actions:
            default = re.search(r"Default: (\S*)\.(?: |$)", x.help or "")
            varies = command in ("train", "sweep") and x.dest in of_agents
            shown = f" = {default[1]}" if default and not varies else ""
            repeats = ", repeats" * isinstance(x, argparse._AppendAction)
            for flag in x.option_strings:
                found[f"{name}({flag})"] = f"takes {1 if x.nargs is None else x.nargs}{repeats}{shown}"
            for choice in x.choices or (x.metavar.split("|") if "|" in (x.metavar or "") else ()):
                found[f"{name}({(x.option_strings or [x.dest])[0]} {choice})"] = "choice"
    return found


def current():
    """The text of the snapshot, were it written now."""
    environments = dict.fromkeys(TASKS, "environment")
    found = facts(public_names() | HANDED_OUT) | commands() | environments
    return "".join(f"{key}: {found[key]}\n" for key in sorted(found))


def compare(before, after):
    """The changes between two snapshots that can break a program, and those that cannot."""
    old, new = (dict(line.split(": ", 1) for line in text.splitlines()) for text in (before, after))
    breaks = [f"removed  {key}: {old[key]}" for key in old if key not in new]
    additions = []
    for key, fact in new.items():
        if key not in old:
            demanded = fact.endswith("required") and key.partition("(")[0] in old
            (breaks if demanded else additions).append(f"added    {key}: {fact}")
        elif fact != old[key]:
            relaxed = fact.startswith(old[key].replace(", required", " = ")) and old[key].endswith("required")
            (additions if relaxed else breaks).append(f"changed  {key}: {old[key]}  ->  {fact}")
    return breaks, additions


if __name__ == "__main__":
    text = current()
    breaks, additions = compare(SNAPSHOT.read_text("utf-8"), text)
    print(*breaks, f"{len(breaks)} breaks and {len(additions)} additions.", sep="\n")
    SNAPSHOT.write_text(text, "utf-8", newline="\n")
