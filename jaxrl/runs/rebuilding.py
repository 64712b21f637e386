"""How a run folder records the recipe of its agent, and builds that agent again."""

import json
from collections.abc import Mapping
from typing import Any

from jaxrl.core.agent import Agent
from jaxrl.envs.spaces import from_json, to_json
from jaxrl.errors import UsageError
from jaxrl.recipes.effect import tolerating
from jaxrl.recipes.lookup import OURS, built_in, find, is_built_in
from jaxrl.recipes.origin import CUSTOM, origin_of, replaced_parts, with_origin
from jaxrl.recipes.outline import ACTING
from jaxrl.recipes.recipe import Recipe
from jaxrl.recipes.signature import RESERVED
from jaxrl.runs import identity, manifest, trust
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.resuming import as_begun

_NOT_FOR_ACTING = {"optimizer", "policy_loss", "critic_loss", "learner", "num_envs", "horizon"}


def keywords_of(agent: Agent) -> dict[str, Any]:
    """Its settings, and what else sets it apart from an agent of the same name and settings."""
    origin, extra = origin_of(agent), dict[str, Any]()
    if agent.name in built_in() and not (origin and origin.name == agent.name):
        extra["replaced"] = ["agent"]
    elif replaced := replaced_parts(agent):
        extra["replaced"] = replaced
    if origin and origin.name == agent.name and agent.name in built_in() and not is_built_in(origin):
        extra["recipe"] = origin.path
    return dict(agent.settings) | extra


def recipe_of(agent: Agent) -> dict[str, Any] | None:
    """Where its recipe is, and for one of the user's, the keywords to call it with."""
    origin = origin_of(agent)
    if origin is None or origin.name != agent.name:
        return None
    return {"name": f"{OURS}:{origin.name}"} if is_built_in(origin) else {"name": origin.path, "call": origin.call}


@tolerating()
def rebuilt(folder: RunFolder) -> Agent:
    """The recorded recipe's agent. The user's own optimizer and losses do not matter for acting, so it lacks them."""
    name, own = folder.settings["agent"], _own_parts(folder)
    if needed := own - _NOT_FOR_ACTING if name in built_in() or "call" in folder.recipe else {"agent"}:
        raise needs_agent(folder, needed)
    spaces = from_json(folder.settings["spaces"])
    keywords = {key: x for key, x in folder.recipe.get("call", _recipe_keywords(folder)).items() if x != CUSTOM}
    if "call" not in folder.recipe:
        return with_origin(built_in()[name](spaces, **keywords), lacks=frozenset(own))
    path = folder.recipe["name"]
    agent = as_begun(_own_recipe(folder, keywords)(spaces, **keywords), folder.path)
    advice = f"Put {path} back as it was."
    _require_keywords(folder, agent, advice)
    require_same_acting(folder, agent, f"The recipe {path}", advice)
    differs = not own and identity.changed(agent, folder.path)
    return with_origin(agent, lacks=frozenset({"learner"} if differs else own))


def _own_recipe(folder: RunFolder, keywords: Mapping[str, Any]) -> Recipe:
    """The user's recipe that the folder names, if it may be called with these."""
    path = folder.recipe["name"]
    try:
        trust.require_module(path, folder.path)
        recipe = find(path)
    except trust.Untrusted as error:
        raise UsageError(
            f"{error} If you trust it, name the module with --import, or in Python import it first."
        ) from error
    except UsageError as error:
        nameless = path.startswith("__main__:") or "<locals>" in path
        why = "It was defined in a script, a notebook or a function, and not at the top of a module."
        raise UsageError(
            f"The run in {folder.path} was made by the recipe {path}, which cannot be found. "
            f"{why if nameless else error} If it has moved, correct its name in {manifest.NAME}. Or build the agent "
            f"and call rl.load({str(folder.path)!r}, agent)."
        ) from error
    try:
        trust.require_text(recipe.__name__, keywords)
    except trust.Untrusted as error:
        raise UsageError(f"{error} Build the agent and call rl.load({str(folder.path)!r}, agent).") from error
    return recipe


def accepted(folder: RunFolder, agent: Agent) -> Agent:
    """An agent that the user built again, with the defaults of the run, or an error if it is another."""
    agent = as_begun(agent, folder.path)
    _require_keywords(folder, agent, "Build the agent as it was.")
    then, now = ({"action": x["action"]} for x in (folder.settings["spaces"], to_json(agent.spaces)))
    manifest.check_settings(folder.path, then, now, "Build the agent for the run's own environment.")
    if needed := lacking(folder, agent) - _NOT_FOR_ACTING:
        raise needs_agent(folder, needed)
    return agent


def require_same_acting(folder: RunFolder, agent: Agent, subject: str, advice: str) -> None:
    """Refuses an agent in which the run's weights would choose other actions."""
    if change := identity.changed(agent, folder.path, ACTING):
        raise UsageError(
            f"{subject} has changed since the run in {folder.path} was trained: {change}. {advice} To load the "
            f"weights into the new agent, delete {folder.path / identity.NAME}."
        )


def lacking(folder: RunFolder, agent: Agent) -> set[str]:
    """The user's own parts that the run had and the agent has not."""
    origin = origin_of(agent)
    return _own_parts(folder) - _custom(keywords_of(agent)) | (origin.lacks if origin else set())


def needs_agent(folder: RunFolder, parts: set[str]) -> UsageError:
    """The error for a run that cannot be used without them."""
    return UsageError(
        f"The run in {folder.path} used your own {' and '.join(sorted(parts))}, which a folder cannot hold. "
        f"Build the same agent and call rl.load({str(folder.path)!r}, agent)."
    )


def require_whole(agent: Agent) -> None:
    """Refuses to train an agent that was rebuilt only to act."""
    if (origin := origin_of(agent)) and (parts := origin.lacks) and "learner" not in replaced_parts(agent):
        raise UsageError(
            f"This agent was loaded without your own {' and '.join(sorted(parts))}, so it would not learn as its run "
            "did. Build the agent as it was, and train that."
        )


def _require_keywords(folder: RunFolder, agent: Agent, advice: str) -> None:
    recorded = {"agent": folder.settings["agent"], "keywords": _recipe_keywords(folder)}
    own = dict.fromkeys(_custom(recorded["keywords"]) & _own_parts(folder), CUSTOM)
    given = {"agent": agent.name, "keywords": dict(agent.settings) | own}
    manifest.check_settings(folder.path, recorded, json.loads(json.dumps(given)), advice)


def _recipe_keywords(folder: RunFolder) -> dict[str, Any]:
    return {name: value for name, value in folder.settings["keywords"].items() if name not in RESERVED}


def _own_parts(folder: RunFolder) -> set[str]:
    """Those that were given to the recipe or put in afterward. The recipe makes any others again."""
    keywords = folder.settings["keywords"]
    return _custom(folder.recipe.get("call", keywords)) | set(keywords.get("replaced", ()))


def _custom(keywords: Mapping[str, Any]) -> set[str]:
    return {name for name, value in keywords.items() if value == CUSTOM} | set(keywords.get("replaced", ()))
