"""Lets agents that differ only in floats, such as a learning rate, share their compiled programs.

A shared program takes those floats as arguments, and calls the recipe again with them while it is traced. The first
agent's program does so too, or a run's bits would depend on what the process had trained before.
"""

import collections
import dataclasses
import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any

import jax

from jaxrl.core.agent import Agent
from jaxrl.core.struct import Struct, parts
from jaxrl.core.weak_jit import WeakJit
from jaxrl.cpu import platform
from jaxrl.recipes.lookup import is_all_ours
from jaxrl.recipes.origin import origin_of
from jaxrl.recipes.outline import source_checksum

Floats = dict[str, Any]


class Kin:
    """The agents that `build(**floats)` gives. Each of them keeps it alive, and it keeps their programs alive."""

    def __init__(self, build: Callable[..., Agent]) -> None:
        self.build = build
        self._update = jax.jit(lambda floats, *args: build(**floats).update(*args))
        self._init = jax.jit(lambda floats, key: build(**floats)._init_with_example(key))

    def adopted(self, agent: Agent, floats: Floats) -> Agent:
        """A copy of one of them, whose `init` and `update` are traced once for all."""
        twin = dataclasses.replace(agent)
        vars(twin)["_kin"] = self, floats
        vars(twin)["_update"] = functools.partial(self._update, floats)
        vars(twin)["_init_with_example"] = functools.partial(self._init, floats)
        return twin


_KINS: weakref.WeakValueDictionary[tuple, Kin] = weakref.WeakValueDictionary()
_LATEST: collections.deque[Kin] = collections.deque(maxlen=1)
"""A loop over learning rates may drop each agent before it builds the next."""


def kin_of(agent: Agent) -> tuple[Kin | None, Floats]:
    """The agent's kin, if it has any, and the floats to give their programs.

    Only our own recipes share. A user's may read a variable that has changed since, which no keyword would show.
    """
    if "_kin" not in vars(agent):
        vars(agent)["_kin"] = _found(agent) if is_all_ours(agent) else (None, {})
    return vars(agent)["_kin"]


def _found(agent: Agent) -> tuple[Kin | None, Floats]:
    origin = origin_of(agent)
    assert origin
    values = {**origin.defaults, **origin.call}
    if _code(origin.again(**values)) != (code := _code(agent)):  # A subclass, or a part that was patched for a while.
        return None, {}
    floats = {name: x for name, x in values.items() if type(x) is float and x}  # A 0 may remove a part.
    fixed = {name: x for name, x in values.items() if name not in floats}
    source = source_checksum.__wrapped__()  # As it is now, since a notebook may reload a file that was edited.
    key = origin.path, agent.spaces, frozenset(fixed.items()), code, source, platform.on_cpu()
    _LATEST.append(kin := _KINS.setdefault(key, Kin(functools.partial(origin.again, **fixed))))
    return kin, floats


def _code(agent: Agent) -> tuple:
    """The classes of an agent and of its parts, and their methods."""
    classes = [type(x) for x in parts((agent, agent.actor, agent.learner)) if isinstance(x, Agent | Struct)]
    return *classes, *(x for kind in classes for x in vars(kind).values() if inspect.isfunction(x))


def sharing(agent: Agent) -> Agent:
    """An agent like this one, whose shapes and sizes cost no trace if one of its kin has been traced."""
    kin, floats = kin_of(agent)
    if kin and "_twin" not in vars(agent):  # Always the same, for the programs that go by an agent's identity.
        vars(agent)["_twin"] = kin.adopted(agent, floats)
    return vars(agent).get("_twin", agent)


def afresh(agent: Agent) -> Agent:
    """A copy that has compiled nothing, and whose programs will be those that the agent's would."""
    kin, floats = kin_of(agent)
    return Kin(kin.build).adopted(agent, floats) if kin else dataclasses.replace(agent)


def without_kin(agent: Agent) -> Agent:
    """Marks an agent whose methods are no longer those that its recipe would give it."""
    vars(agent)["_kin"] = None, {}
    return agent


class KinJit(WeakJit):
    """A `WeakJit` whose first argument is an agent, with one program for all its kin."""

    def __init__(
        self, function: Callable[..., Any], *, static: int = 1, donate: int | None = None, tuned: bool = False
    ) -> None:
        @functools.wraps(function)
        def rebuilding(owner: Kin | Agent, *args: Any) -> Any:
            floats = args[static - 1]
            agent = owner.adopted(owner.build(**floats), floats) if isinstance(owner, Kin) else owner
            return function(agent, *args[: static - 1], *args[static:])

        super().__init__(rebuilding, static=static, donate=None if donate is None else donate + 1, tuned=tuned)

    def compile(self, *args: Any, options: dict[str, Any] | None = None) -> Callable[..., Any]:
        """A function of the arguments that are not static."""
        if jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return functools.partial(self, *args[: self._static])
        return functools.partial(self.lower(*args).compile(options), kin_of(args[0])[1])

    def _split(self, args: tuple) -> tuple[tuple, tuple]:
        (agent, *static), traced = super()._split(args)
        kin, floats = kin_of(agent)
        return (kin or agent, *static), (floats, *traced)
