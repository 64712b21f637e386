"""A run keeps the defaults and the preset that it began with, whatever later releases make of them."""

import contextlib
import dataclasses
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.core.agent import Agent
from jaxrl.core.spaces import Range, Spaces
from jaxrl.envs.adapters.from_envpool import Pools
from jaxrl.envs.env import Env
from jaxrl.envs.spaces import from_json, to_json
from jaxrl.errors import UsageError
from jaxrl.recipes.effect import same
from jaxrl.recipes.lookup import is_built_in
from jaxrl.recipes.origin import CUSTOM, Origin, origin_of, replaced_parts, with_origin
from jaxrl.recipes.recipe import keeping
from jaxrl.runs import manifest, trust
from jaxrl.runs.folder import has_saved
from jaxrl.runs.sweep_folder import holds_sweep

logger = logging.getLogger("jaxrl")


def as_begun(agent: Agent, out: str | os.PathLike[str] | None) -> Agent:
    """The agent that the same call built when the run in `out` began. With no run there, it is `agent`."""
    path = Path(out or "").expanduser()
    if out is None or not has_saved(path):
        return agent
    return _rebuilt(agent, path, manifest.read(path), said=set())


def factory_as_begun(factory: Callable[..., Agent], out: str | os.PathLike[str] | None) -> Callable[..., Agent]:
    """`as_begun` for a sweep. The seeds and values that are added get the defaults of the runs before them."""
    first: dict[str, dict[str, Any]] = {}
    path, said = Path(out or "").expanduser(), set[str]()
    for run in _saved_runs(out):
        first.setdefault(str(run["settings"].get("agent")), run)

    def build(**point: Any) -> Agent:
        agent = factory(**point)
        run = first.get(getattr(agent, "name", ""))
        return _rebuilt(agent, path, run, said) if run else agent

    return build if first else factory  # Compiled programs are remembered by the factory's identity.


def env_as_begun(env: Env, out: str | os.PathLike[str] | None) -> Env:
    """`env` as the same call made it for the run or the sweep in `out`. A pool's masks were once overlooked."""
    if isinstance(env, Pools) and env.spaces.masked and any(map(_overlooked_mask, _saved_runs(out))):
        return env.unmasked()
    return env


def data_as_begun(start: dict[str, str], out: str | os.PathLike[str] | None) -> dict[str, str]:
    """`start`, whose data the reader has amended, with the checksum that an earlier reader gave the data in `out`."""
    for run in _saved_runs(out):
        then = run["settings"].get("keywords", {}).get("data")
        if (
            re.fullmatch(r"\d+ transitions, checksum \w{8}", str(then))
            and run.get("data_reader") != manifest.DATA_READER
        ):
            if then != start["data"]:
                logger.warning(
                    "%s began with %s, under a release that misread data of this kind. It goes on with %s, which "
                    "cannot be checked against that. Rows that are already in replay stay.",
                    *(out, then, start["data"]),
                )
            return start | {"data": then}
    return start


def _saved_runs(out: str | os.PathLike[str] | None) -> Iterator[dict[str, Any]]:
    """The manifests of the run, or of the sweep's runs, that have saved anything."""
    if out is None:
        return
    path = Path(out).expanduser()
    for folder in [x.parent for x in sorted(path.rglob(manifest.NAME))] if holds_sweep(path) else [path]:
        with contextlib.suppress(UsageError):  # It is reported if the call opens it.
            yield from [manifest.read(folder)] if has_saved(folder) else []


def _rebuilt(agent: Agent, path: Path, run: dict[str, Any], said: set[str]) -> Agent:
    return _with_its_defaults(_with_its_spaces(agent, run), path, run, said)


def _with_its_spaces(agent: Agent, run: dict[str, Any]) -> Agent:
    origin, recorded = origin_of(agent), run["settings"].get("spaces")
    if origin is None or replaced_parts(agent) or not isinstance(recorded, dict):
        return agent
    if agent.spaces.masked and manifest.env_name(run).startswith("envpool/") and _overlooked_mask(run):
        spaces = from_json(recorded)
    else:
        spaces = _loosened(agent.spaces)
        if not to_json(spaces)["obs"] == recorded.get("obs") != to_json(agent.spaces)["obs"]:
            return agent
    return dataclasses.replace(origin.again(spaces, **origin.given), name=agent.name)


def _overlooked_mask(run: dict[str, Any]) -> bool:
    """Whether a run has no mask, although it did not turn one off."""
    match run["settings"]:
        case {"env": dict(env), "spaces": spaces}:
            return env.get("action_mask") is None and not from_json(spaces).masked
    return False


def _loosened(spaces: Spaces) -> Spaces:
    """Networks divide bytes by their bound, and the symbolic grids of MiniGrid and Navix once had 255 for theirs."""

    def loosened(leaf: Any) -> Any:
        is_bytes = isinstance(leaf, Range) and leaf.low.dtype == np.uint8
        return Range(leaf.low, np.full_like(leaf.high, 255)) if is_bytes else leaf

    return dataclasses.replace(spaces, obs=jax.tree.map(loosened, spaces.obs))


def _with_its_defaults(agent: Agent, path: Path, run: dict[str, Any], said: set[str]) -> Agent:
    origin = origin_of(agent)
    if origin is None or run["settings"].get("agent") != agent.name:
        return agent
    recorded = run["settings"].get("keywords", {})
    left_out = {name: x for name, x in recorded.items() if name in origin.defaults and name not in origin.given}
    kept = {name: x for name, x in left_out.items() if x != CUSTOM and not same(agent.settings[name], x)}
    within = {} if is_built_in(origin) else _left_to_inner(agent, origin, run)
    if not (every := kept | {name: x for values in within.values() for name, x in values.items()}):
        return agent
    trust.require_keywords(origin, kept)
    if replaced := replaced_parts(agent):
        raise UsageError(
            f"The run in {path} began under other defaults, and an agent with your own {' and '.join(replaced)} cannot "
            f"be rebuilt with them. Give its recipe {_shown(every)}."
        )
    if (text := _shown(every)) not in said:
        said.add(text)
        level = logging.INFO if is_built_in(origin) else logging.WARNING  # The user may mean an edit to take effect.
        logger.log(level, "The run in %s began under other defaults. It keeps %s.", path, text)
    with keeping(within):
        rebuilt = origin.again(**{**origin.given, **kept})
    call = getattr(origin_of(rebuilt), "call", {})
    return with_origin(dataclasses.replace(rebuilt, name=agent.name), origin, built=rebuilt, call=call)


def _left_to_inner(agent: Agent, origin: Origin, run: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """For each recipe that this one calls, the run's defaults for the keywords that no caller can set."""
    found, taken, recorded = {}, {*origin.defaults}, run["settings"].get("keywords", {})
    for inner in _inner_origins(origin):
        left = {name: x for name, x in recorded.items() if name in inner.defaults.keys() - inner.call.keys() - taken}
        found[inner.path] = {
            name: x for name, x in left.items() if _agree(x, name, recorded) and not _agree(x, name, agent.settings)
        }
        trust.require_keywords(inner, found[inner.path])
        taken |= inner.defaults.keys()
    return found


def _inner_origins(origin: Origin) -> list[Origin]:
    return [origin.inner, *_inner_origins(origin.inner)] if origin.inner else []


def _agree(value: Any, name: str, *keywords: Mapping[str, Any]) -> bool:
    return all(name in x and same(x[name], value) for x in keywords)


def _shown(keywords: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={x!r}" for name, x in keywords.items())
