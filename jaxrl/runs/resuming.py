"""A run goes on with the values that it began with, for whatever its call leaves to a default or a preset."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl.core import Agent, Range, Spaces
from jaxrl.envs.adapters.from_envpool import Pools
from jaxrl.envs.env import Env
from jaxrl.envs.spaces import difference, from_json
from jaxrl.errors import UsageError
from jaxrl.networks.images import is_image
from jaxrl.recipes.call import CUSTOM, DEFAULT, RecipeCall, call_of, replaced_parts
from jaxrl.recipes.effect import idle, same
from jaxrl.recipes.lookup import is_built_in
from jaxrl.recipes.recipe import with_defaults
from jaxrl.runs import manifest, trust
from jaxrl.runs.description import Description
from jaxrl.runs.folder import has_saved
from jaxrl.runs.sweep_folder import holds_sweep

logger = logging.getLogger("jaxrl")


class Stored:
    """The runs that a folder has saved: none, one, or those of a sweep, which pass their values on to added runs."""

    def __init__(self, path: Path, runs: Mapping[Path, Description]) -> None:
        self.path, self.folders, self.runs, self._said = path, list(runs), list(runs.values()), set[str]()

    @classmethod
    def at(cls, out: str | os.PathLike[str] | None) -> "Stored":
        """Without a folder there are none."""
        path, runs = Path(out or "").expanduser(), {}
        folders = [x.parent for x in sorted(path.rglob(manifest.NAME))] if out and holds_sweep(path) else [path]
        for folder in filter(has_saved, [] if out is None else folders):
            with contextlib.suppress(UsageError):  # It is reported if the call opens it.
                runs[folder] = Description.read(folder)
        return cls(path, runs)

    def agent_as_begun(self, agent: Agent) -> Agent:
        """The agent that the same call built when these runs began."""
        call, runs = call_of(agent), [run for run in self.runs if run.agent == getattr(agent, "name", None)]
        if call and not is_built_in(call):  # The user's recipe may choose other values for another of its choices.
            choices = {name: x for name, x in agent.settings.items() if name in call.given and type(x) is not float}
            runs = [run for run in runs if all(same(x, run.keywords.get(name, x)) for name, x in choices.items())]
        if not (call and runs):
            return agent
        kept, spaces = _left_to_defaults(agent, call, runs), _with_recorded_bounds(agent.spaces, runs[0])
        if agent.spaces.masked and "env.action_mask" in runs[0].unverified:  # As `env_as_begun` leaves the mask out.
            spaces = from_json(runs[0].spaces)
        if (replaced := replaced_parts(agent)) and kept:
            raise UsageError(
                f"The run in {self.path} began under other defaults, and an agent with your own "
                f"{' and '.join(replaced)} cannot be rebuilt with them. Give its recipe {_shown(kept)}."
            )
        if replaced or (not kept and spaces is agent.spaces):
            return agent
        trust.require_keywords(call, kept)
        with with_defaults(kept):
            rebuilt = dataclasses.replace(call.again(spaces), name=agent.name)
        text = _shown({name: x for name, x in kept.items() if same(x, rebuilt.settings.get(name))})
        if text and text not in self._said:
            self._said.add(text)
            level = logging.INFO if is_built_in(call) else logging.WARNING  # The user may mean an edit to take effect.
            logger.log(level, "The run in %s began under other defaults. It keeps %s.", self.path, text)
        return rebuilt

    def env_as_begun(self, env: Env) -> Env:
        """`env`, without a mask that these runs did not ask to leave out, and yet had not."""
        unmasked = any("env.action_mask" in run.unverified for run in self.runs)
        return env.unmasked() if unmasked and isinstance(env, Pools) and env.spaces.masked else env

    def data_as_begun(self, checksum: str, *, amended: bool) -> str:
        """What describes data with this checksum. Where the reader has `amended` it, a run's may not be comparable."""
        for then in (run.further.get("data") for run in self.runs if amended and "data" in run.unverified):
            if then and then != checksum:
                logger.warning(
                    "%s began with %s, under a release that misread data of this kind. It goes on with %s, which "
                    "cannot be checked against that. Rows that are already in replay stay.",
                    *(self.path, then, checksum),
                )
            return then or checksum
        return checksum

    def require_init(self, then: str, now: str | None) -> None:
        """Refuses to start more runs from a folder whose weights have changed."""
        if now != then:
            raise UsageError(
                f"The runs in {self.path} started from {then}, but init now has {now}, so a new run could not be "
                "compared with them. Restore init, or give a new folder."
            )


def _left_to_defaults(agent: Agent, call: RecipeCall, runs: Sequence[Description]) -> dict[str, Any]:
    """The values that all the runs have and the agent has not, where neither their calls nor its own gave one."""
    if any(run.recipe.get("preset", call.uses_preset) != call.uses_preset for run in runs):
        return {}
    kept = {name: x for name, x in runs[0].keywords.items() if name in agent.settings.keys() - call.given.keys()}
    for run in runs:
        given = {*run.recipe.get("given", ())} - {*idle(agent)}  # A call has to leave those out.
        kept = {name: x for name, x in kept.items() if name not in given and same(x, run.keywords.get(name))}
    return {name: x for name, x in kept.items() if x not in (CUSTOM, DEFAULT) and not same(x, agent.settings[name])}


def _with_recorded_bounds(spaces: Spaces, run: Description) -> Spaces:
    """The bounds that networks read stay the run's: the largest byte, and an image's margin, which never varies."""

    def recorded(leaf: Any, then: Any) -> Any:
        if not isinstance(leaf, Range):
            return leaf
        is_wider = leaf.low.dtype == np.uint8 and (leaf.high <= then.high).all() and (leaf.high < then.high).any()
        has_margin = is_image(leaf) and ((then.low == then.high) & (leaf.low != leaf.high)).any()
        return then if is_wider or has_margin else leaf

    if not run.spaces or difference(spaces, then := from_json(run.spaces)):
        return spaces
    obs = jax.tree.map(recorded, spaces.obs, then.obs)
    is_same = all(x is y for x, y in zip(jax.tree.leaves(obs), jax.tree.leaves(spaces.obs), strict=True))
    return spaces if is_same else dataclasses.replace(spaces, obs=obs)


def _shown(keywords: dict[str, Any]) -> str:
    return ", ".join(f"{name}={x!r}" for name, x in keywords.items())
