"""What makes two runs the same. Resuming, sweeps, studies, trackers' groups and `compare` all go by this one value."""

import contextlib
import dataclasses
import json
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from jaxrl.core import Agent
from jaxrl.envs.env import CompiledEnv, Env
from jaxrl.envs.spaces import to_json as spaces_to_json
from jaxrl.errors import UsageError
from jaxrl.recipes.call import call_of, replaced_parts
from jaxrl.recipes.lookup import OURS, built_in, is_all_ours, is_built_in
from jaxrl.recipes.signature import RESERVED
from jaxrl.runs import computation, manifest
from jaxrl.runs.computation import ACTING, LEARNING, NETWORKS, Computation
from jaxrl.text.reprs import plain


@dataclasses.dataclass(frozen=True, kw_only=True)
class Description:
    """A run, apart from its length and from what it reports.

    Attributes:
        agent: Its name.
        keywords: Every keyword of its recipe, resolved.
        env: The environment's id or name, with its arguments, wrappers, limit and repeat.
        spaces: The agent's.
        seed: The source of its randomness.
        further: Those of `RESERVED` that apply, such as the checksums of data and of starting weights.
        overlap: Whether the environments step while the agent learns.
        computation: What the agent computes if it has a part of the user's, and likewise a compiled environment.
        recipe: How the recipe was called: its `name`, the keywords that were `given`, whether a `preset` applied, and
            for one of the user's the `call` to repeat. This alone is not compared.
        unverified: The dotted names of the entries that a stored run cannot be checked for.
    """

    agent: str
    keywords: Mapping[str, Any]
    env: Mapping[str, Any]
    spaces: dict[str, Any]
    seed: int | None
    further: Mapping[str, Any]
    overlap: bool = False
    computation: Computation | None = None
    recipe: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    unverified: Collection[str] = ()

    @classmethod
    def of(cls, agent: Agent, env: Env, seed: int = 0, *, overlap: bool = False, **further: Any) -> Self:
        """For a run that is about to train."""
        return cls(
            agent=agent.name,
            keywords=dict(agent.settings),
            env=_env_of(env),
            spaces=spaces_to_json(agent.spaces),
            seed=seed,
            further=departures(agent) | {name: x for name, x in further.items() if x is not None},
            overlap=overlap,
            computation=_computation_of(agent, env),
            recipe=_recipe_of(agent),
        )

    @classmethod
    def read(cls, folder: Path, stored: Mapping[str, Any] | None = None) -> Self:
        """That of a run's folder. A study has what is `stored` elsewhere than in `run.json`."""
        stored = stored or manifest.read(folder)
        settings, recipe = stored["settings"], stored.get("recipe")
        keywords, env, spaces = (_mapping(settings.get(name)) for name in ("keywords", "env", "spaces"))
        return cls(
            agent=settings.get("agent"),
            keywords={name: x for name, x in keywords.items() if name not in RESERVED},
            env=env,
            spaces=spaces,
            seed=settings.get("seed"),
            further={name: x for name, x in keywords.items() if name in RESERVED},
            overlap=bool(settings.get("overlap")),
            computation=Computation.read(folder),
            recipe=_mapping(recipe),
            unverified=stored.get("unverified", ()),
        )

    @property
    def settings(self) -> dict[str, Any]:
        """As `run.json` holds it."""
        own = {"agent": self.agent, "env": self.env, "seed": self.seed, "keywords": {**self.keywords, **self.further}}
        return own | {"spaces": self.spaces} | ({"overlap": True} if self.overlap else {})

    @property
    def group(self) -> str:
        """A checksum that two runs share if they differ only in their seeds."""
        programs = self.computation and self.computation.programs
        entries = {name: x for name, x in self._entries().items() if name != "seed"}
        return f"{zlib.crc32(json.dumps([entries, programs], sort_keys=True).encode()):08x}"

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def require_same(self, now: "Description", folder: Path, advice: str, within: tuple[str, ...] = ("",)) -> None:
        """Refuses a run that differs from this stored one, in the entries whose names start with any of `within`."""
        # A recipe that has gained a keyword may leave it at its default.
        gained = now.keywords.keys() - self.keywords.keys() - {*now.recipe.get("given", ())}
        skipped = (*(f"keywords.{name}." for name in gained), *(f"{name}." for name in self.unverified))
        then, entries = (
            {
                name: x
                for name, x in run._entries().items()
                if name.startswith(within) and not f"{name}.".startswith(skipped)
            }
            for run in (self, now)
        )
        require_same_entries(then, entries, f"The run in {folder}", advice)
        if self.computation and now.computation and (change := self.computation.change(now.computation, folder)):
            raise UsageError(
                f"The run in {folder} was trained with other code: {change}. {advice} To go on with this code, "
                f"delete {folder / computation.NAME}."
            )

    def _entries(self) -> dict[str, Any]:
        env = {name: x for name, x in self.env.items() if name != "action_mask" and x not in (None, [])}
        with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):  # Damage shows as a difference.
            env["kwargs"] = _canonical(env["kwargs"])
        return entries_of(self.settings | {"env": env})  # The spaces show whether a mask is in use.


def entries_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings by their dotted names, as JSON reads them back."""
    return dict(_flattened(json.loads(json.dumps(settings, default=plain))))


def require_same_entries(then: Mapping[str, Any], now: Mapping[str, Any], subject: str, advice: str) -> None:
    """Refuses an entry that was changed, added or left out."""
    for name in {**then, **now}:
        if name not in then:
            raise UsageError(f"{subject} began without {name}, which is now {now[name]!r}. {advice}")
        if name not in now or (then[name] != now[name] and repr(then[name]) != repr(now[name])):  # NaN != NaN.
            shown = repr(now[name]) if name in now else "not set"
            raise UsageError(f"{subject} has {name}={then[name]!r}, but now it is {shown}. {advice}")


def departures(agent: Agent) -> dict[str, Any]:
    """What sets an agent apart from that of our recipe with the same name and keywords."""
    call, found = call_of(agent), dict[str, Any]()
    if agent.name in built_in() and not (call and call.name == agent.name):
        found["replaced"] = ["agent"]
    elif replaced := replaced_parts(agent):
        found["replaced"] = replaced
    if call and call.name == agent.name and agent.name in built_in() and not is_built_in(call):
        found["recipe"] = call.path
    return found


def _env_of(env: Env) -> dict[str, Any]:
    known = (env.source or {"name": env.name, "wrappers": list(env.wrapper_names)}) | {"kwargs": env.arguments}
    attributes = json.loads(json.dumps(dict(env.attributes), skipkeys=True, default=plain))
    return known | ({"attributes": attributes} if attributes else {})


def _canonical(arguments: str) -> str:
    """An environment's arguments, with 5 for 5.0, and without a repeat of 1."""
    values = json.loads(arguments, parse_float=lambda text: int(x) if (x := float(text)).is_integer() else x)
    return json.dumps({name: x for name, x in values.items() if (name, x) != ("action_repeat", 1)})


def _computation_of(agent: Agent, env: Env) -> Computation | None:
    """An id says what an environment computes, unless it names a module of the user's."""
    is_own = isinstance(env, CompiledEnv) and not agent.offline and (not env.source or ":" in env.source["id"])
    parts = () if is_all_ours(agent) else (ACTING, LEARNING, NETWORKS)
    return Computation.of(agent, parts, env if is_own else None) if parts or is_own else None


def _recipe_of(agent: Agent) -> dict[str, Any]:
    if (call := call_of(agent)) is None:
        return {}
    how = {"given": sorted(call.given), "preset": call.uses_preset}
    if call.name != agent.name:
        return how
    return how | ({"name": f"{OURS}:{call.name}"} if is_built_in(call) else {"name": call.path, "call": call.keywords})


def _flattened(values: Mapping[str, Any], within: str = "") -> Iterator[tuple[str, Any]]:
    for name, x in values.items():
        yield from _flattened(x, f"{within}{name}.") if isinstance(x, dict) else [(within + name, x)]


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
