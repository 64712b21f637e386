"""Wrappers as text: `module:Name` or `module:Name(key=value)`. Workers import this, so it needs no JAX."""

import ast
import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any

from jaxrl.envs import ids
from jaxrl.errors import UsageError

Wrapper = Callable[[Any], Any]

_EXAMPLE = "gymnasium.wrappers:FrameStackObservation(stack_size=4)"
_WORDS = {"true": True, "false": False, "none": None}


def resolve(wrapper: Any) -> Wrapper:
    """The function of an environment that a user's wrapper is, or names."""
    if isinstance(wrapper, str):
        found, arguments = parse(wrapper)
        return functools.partial(_apply, wrapper, found, arguments) if arguments else found
    if not callable(wrapper):
        raise UsageError(
            f"A wrapper is a function of an environment, or text such as {_EXAMPLE!r}; got {type(wrapper).__name__}."
        )
    return wrapper


def parse(text: str) -> tuple[Wrapper, dict[str, Any]]:
    """What the text names, and its arguments. They are read as plain values, and nothing in them is run."""
    name, bracket, rest = text.strip().partition("(")
    if not callable(found := ids.load(name.strip())):
        raise UsageError(f"A wrapper is a function of an environment, but {name} is a {type(found).__name__}.")
    if not bracket:
        return found, {}
    try:
        call = ast.parse(f"wrapper({rest}", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        call = None
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
        raise UsageError(f"The arguments of the wrapper {text!r:.100} cannot be read. Write them as in {_EXAMPLE}.")
    keys = [keyword.arg for keyword in call.keywords]
    if call.args or None in keys or len(set(keys)) < len(keys):
        known = ", ".join(list(inspect.signature(found).parameters)[1:]) or "none"
        raise UsageError(f"Give each argument of {name} once, as key=value. Its keys are: {known}.")
    return found, {str(keyword.arg): _value(keyword, name) for keyword in call.keywords}


def name_and_arguments(text: str) -> tuple[str, dict[str, Any]]:
    """As `parse`, with the `module:Name` in place of what it names."""
    return text.partition("(")[0].strip(), parse(text)[1]


def name_of(wrapper: Any) -> str | None:
    """The text from which `parse` finds the wrapper in another process, if there is any.

    Arguments are put in order and spelled in one way, so that the same wrapper is always recorded alike.
    """
    if isinstance(wrapper, str):
        name, arguments = name_and_arguments(wrapper)
    elif isinstance(wrapper, functools.partial) and not wrapper.args:
        name, arguments = ids.name_of(wrapper.func) or "", wrapper.keywords
    else:
        return ids.name_of(wrapper)
    listed = ", ".join(f"{key}={value!r}" for key, value in sorted(arguments.items()))
    text = f"{name}({listed})" if listed else name
    with contextlib.suppress(UsageError):
        if parse(text)[1] == arguments:
            return text
    return None


class _Lowercase(ast.NodeTransformer):
    """Reads `true`, `false` and `none` as flags and TOML spell them."""

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_WORDS[node.id.lower()]) if node.id.lower() in _WORDS else node


def _value(keyword: ast.keyword, name: str) -> Any:
    try:
        return ast.literal_eval(_Lowercase().visit(keyword.value))
    except (ValueError, TypeError, RecursionError) as error:
        raise UsageError(
            f"In the wrapper {name}, {keyword.arg} must be a number, true, false, none, text in quotes, or a list, "
            "tuple or dict of those. For any other value, write a wrapper of your own that passes it."
        ) from error


def _apply(text: str, wrapper: Callable[..., Any], arguments: dict[str, Any], env: Any) -> Any:
    try:
        return wrapper(env, **arguments)
    except (TypeError, ValueError, AssertionError) as error:  # The ways in which wrappers refuse a value.
        raise UsageError(f"The wrapper {text} failed ({type(error).__name__}): {error}") from error
