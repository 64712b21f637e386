"""All that jaxrl takes from the private modules of JAX and Haiku. Each use has a way out, should a name move."""

import collections
import contextlib
import contextvars
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import haiku  # noqa: F401  It loads the modules that are looked up below.
import jax
from jax.extend.core import ClosedJaxpr, Primitive
from jax.interpreters import mlir

_LOCK = threading.Lock()
_OWN_RULES: dict[tuple, Any] = {}
_USERS: collections.Counter[tuple] = collections.Counter()
_CHOSEN: contextvars.ContextVar[dict[tuple, Callable[..., Any]]] = contextvars.ContextVar("rules")


def haiku_hooks() -> list[Callable[..., Any]] | None:
    """The parameter getters and method interceptors that are in force, or None if this Haiku keeps them elsewhere."""
    try:
        base, module = sys.modules["haiku._src.base"], sys.modules["haiku._src.module"]
        return [*base.param_getter_stack, *module.interceptor_stack]
    except (KeyError, AttributeError):
        return None


@contextlib.contextmanager
def lowering(primitive: Primitive, rule: Callable[..., Any], platform: str) -> Iterator[None]:
    """Lowers a primitive by `rule` for a platform, unless this JAX keeps its rules elsewhere.

    Only this thread gets the rule. JAX's own is put back when no thread has any.
    """
    tables = getattr(sys.modules.get("jax._src.interpreters.mlir"), "_platform_specific_lowerings", {})
    rules, key = tables.get(platform, {}), (primitive, platform)
    if primitive not in rules:
        yield
        return
    with _LOCK:
        if not _USERS[key]:
            own = _OWN_RULES[key] = rules[primitive]
            mlir.register_lowering(primitive, lambda *x, **y: _CHOSEN.get({}).get(key, own.rule)(*x, **y), platform)
        _USERS[key] += 1
    token = _CHOSEN.set(_CHOSEN.get({}) | {key: rule})
    try:
        yield
    finally:
        _CHOSEN.reset(token)
        with _LOCK:
            _USERS[key] -= 1
            if not _USERS[key]:
                rules[primitive] = _OWN_RULES[key]


class _NodeTypes:
    def __contains__(self, kind: type) -> bool:
        return jax.tree_util.is_tree_node(kind)


@contextlib.contextmanager
def removed_jax_names() -> Iterator[None]:
    """Lends jax 0.12.2 two private names that it has dropped, each in the form of its public equivalent.

    jax2onnx 0.17.1 reads the first. It also imports `flax.nnx`, which in flax 0.12.12 needs the second. If an earlier
    import of it failed for that reason, the parts that were left behind would fail this one too, so they are forgotten.
    """
    if "flax.nnx" not in sys.modules:
        for part in [name for name in sys.modules if name.startswith("flax.nnx.")]:
            del sys.modules[part]
    names = {("jax._src.core", "ClosedJaxpr"): ClosedJaxpr, ("jax._src.tree_util", "_registry"): _NodeTypes()}
    with contextlib.ExitStack() as undo:
        for (path, name), value in names.items():
            if (module := sys.modules.get(path)) and not hasattr(module, name):
                setattr(module, name, value)
                undo.callback(delattr, module, name)
        yield
