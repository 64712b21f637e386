"""Builds PettingZoo's environments. Workers import this, so it needs no JAX."""

import contextlib
import importlib
import re
from collections.abc import Callable, Sequence
from typing import Any

from jaxrl.errors import UsageError, missing_extra, unknown

PREFIX = "pettingzoo/"


def from_id(name: str, **kwargs: Any) -> Any:
    """`pettingzoo/` and an id in PettingZoo's registry. A game with no parallel form comes in its turn-based one."""
    pettingzoo, own = importlib.import_module("pettingzoo"), name.removeprefix(PREFIX)
    if own.startswith("mpe/"):
        try:
            importlib.import_module("mpe2")  # It registers them.
        except ModuleNotFoundError as error:
            raise missing_extra(name, "pettingzoo") from error
    for form in ("parallel", "aec"):
        with contextlib.suppress(pettingzoo.env_registry.exceptions.PettingZooRegistryError):
            return pettingzoo.spec(form, own).make(**kwargs)
    raise unknown("environment", name, [PREFIX + re.sub(r"-(v\d+)$", r"_\1", x) for x in pettingzoo.aec_registry])


def build_game(
    build: Callable[..., Any], wrappers: Sequence[Callable[[Any], Any]], limit: int | None, **kwargs: Any
) -> Any:
    """A new parallel environment inside each wrapper in turn, with `limit` in place of its `max_cycles`."""
    game = build(**kwargs)
    if limit and (clock := clock_of(game)):
        clock.max_cycles = limit
    for wrapper in wrappers:
        if not isinstance(game := wrapper(game), importlib.import_module("pettingzoo").ParallelEnv):
            name = getattr(wrapper, "__name__", wrapper)
            raise UsageError(f"The wrapper {name} must return a PettingZoo ParallelEnv; got {type(game).__name__}.")
    return game


def clock_of(game: Any) -> Any:
    """The object that holds the game's `max_cycles`, if it has one. Some games keep it in an inner `env`."""
    inner = game.unwrapped
    return next((x for x in (getattr(inner, "env", None), inner) if getattr(x, "max_cycles", None)), None)
