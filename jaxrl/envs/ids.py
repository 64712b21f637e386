"""Turns text into Gymnasium specs and Python objects, with one-line errors."""

import contextlib
import dataclasses
import importlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from jaxrl.envs import modules
from jaxrl.errors import UsageError, missing_extra, nearest, unknown

_BAD_ARGUMENTS = re.compile(
    r"got an unexpected keyword argument '\w+'|missing \d+ required [\w -]+: '\w+'|takes no arguments"
)


def load(text: str) -> Any:
    """The object that `module:Name` names."""
    module, _, name = text.partition(":")
    if not module or not name:
        raise UsageError(f"Expected module:Name, such as gymnasium.wrappers:FlattenObservation; got {text!r}.")
    found = import_module(module)
    for part in name.split("."):
        if not hasattr(found, part):
            raise unknown(f"name in {module}", part, dir(found))
        found = getattr(found, part)
    return found


def name_of(thing: Any) -> str | None:
    """The text from which `load` finds `thing` in another process, if there is any."""
    text = f"{getattr(thing, '__module__', '')}:{getattr(thing, '__qualname__', '')}"
    with contextlib.suppress(UsageError):
        if not text.startswith("__main__:") and load(text) is thing:
            return text
    return None


def import_module(name: str) -> Any:
    """The module, or an error if it is that module that is missing rather than one that it imports."""
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"{name!r} is not a module name. Write it as in an import statement: package.module:Name.")
    modules.reach(name)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise UsageError(f"No module named {name!r}. Install it, or run from the folder that holds it.") from error
        raise


def full_name(name: str) -> str | None:
    """The id with its version, if Gymnasium knows it."""
    return name if name in gymnasium.registry else _newest().get(name)


def constructor_of(spec: EnvSpec) -> Any:
    """The class or function that builds a spec's environment."""
    return load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point


def find_spec(name: str, others: Sequence[str] = ()) -> EnvSpec:
    """The spec of an id, without the checking wrappers that slow each step. No version means the newest.

    `others` are further valid names for an error to suggest.
    """
    if not (full := full_name(name)):
        choices = _newest() | {other.partition(":")[2]: other for other in others}
        raise unknown("environment", name, [choices[nearest(_unversioned(name), choices)]])
    spec = gymnasium.registry[full]
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:"):
        spec = dataclasses.replace(spec, entry_point=load(spec.entry_point))  # A worker has another __main__.
    return dataclasses.replace(spec, order_enforce=False, disable_env_checker=True)


@contextlib.contextmanager
def explaining(name: str) -> Iterator[None]:
    """Rewords the failures to build the environment `name` that are the user's to fix."""
    try:
        yield
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        reason, newest = " ".join(str(error).split()), _newest().get(_unversioned(name), name)
        if name in gymnasium.registry and newest != name and isinstance(error, ImportError):
            raise UsageError(f"{name} is out of date and cannot be built. Did you mean {newest!r}?") from error
        if missing_module(error) == "mujoco":
            raise missing_extra(name, "mujoco") from error
        raise UsageError(f"{name} cannot be built: {reason}") from error
    except TypeError as error:
        if not (found := _BAD_ARGUMENTS.search(str(error))):
            raise
        raise UsageError(f"Building {name} failed: {found[0]}. Check the arguments given to make.") from error


def missing_module(error: BaseException) -> str | None:
    """The package whose absence raised the error, or the one from which Gymnasium raised it."""
    cause = error.__cause__ or error
    return (cause.name or "").partition(".")[0] if isinstance(cause, ModuleNotFoundError) else None


def _newest() -> dict[str, str]:
    specs = sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
    return {_unversioned(spec.id): spec.id for spec in specs}


def _unversioned(name: str) -> str:
    return re.sub(r"-v\d+$", "", name)
