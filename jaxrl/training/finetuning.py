"""Starts a run from the weights of another."""

import logging
import os
from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core.agent import Agent
from jaxrl.core.struct import parts
from jaxrl.core.types import Params, State, Tree
from jaxrl.datasets.data import checksum
from jaxrl.envs.teams.joint_agent import member_of
from jaxrl.errors import UsageError
from jaxrl.learners.polyak import Polyak
from jaxrl.recipes.effect import idle
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.run import TRAIN_STATE, Run
from jaxrl.training.rollouts import Loop
from jaxrl.wiring.bounds import PEAK
from jaxrl.wiring.normalize import OBSERVATION_GROUPS

logger = logging.getLogger("jaxrl")


class Weights(NamedTuple):
    """The entries of an agent's params and state that come from elsewhere."""

    params: Params
    state: State


class _Source(NamedTuple):
    """The names of its params and state, `read(part, name, shapes)` for one entry of either, and its keywords."""

    params: Collection[str]
    state: Collection[str] | None
    read: Callable[[str, str, Tree], Tree]
    settings: Mapping[str, Any] = MappingProxyType({})


def label(init: Any) -> str:
    """What a run folder records of `train`'s keyword. A folder is not opened, since a resumed run does not need it."""
    if isinstance(init, str | os.PathLike):
        return os.path.normpath(init)
    return f"params with checksum {checksum(init.policy.params if isinstance(init, Run) else _checked(init))}"


def read(init: Any, agents: Collection[Agent]) -> dict[Agent, Weights]:
    """What each agent can take from `train`'s keyword, which is opened once. It says which networks that covers."""
    if init is None or not agents:
        return {}
    source = _source(init)
    return {agent: _taken(source, agent) for agent in agents}


def _taken(source: _Source, agent: Agent) -> Weights:
    shapes = agent.shapes[0]
    own_state = agent.actor.policy_state(shapes.state)
    networks = [network.name for network, *_ in agent.networks]
    if not (loaded := [name for name in networks if name in source.params]):
        raise UsageError(f"init has the networks {sorted(source.params)}, and none is one of this agent's: {networks}.")
    _compare_settings(source.settings, {name: x for name, x in agent.settings.items() if name not in idle(agent)})
    _compare_scaling(source, own_state, loaded)
    params = {name: source.read("params", name, x) for name, x in shapes.params.items() if name in source.params}
    state = {name: source.read("state", name, x) for name, x in own_state.items() if name in (source.state or ())}
    fresh = [name for name in networks if name not in loaded]
    logger.info("Loaded %s from init.%s", ", ".join(loaded), f" It lacks {', '.join(fresh)}." if fresh else "")
    return Weights(params, state)


def inherit(agent: Agent, loop: Loop, weights: Weights) -> Loop:
    """The state before the first step, with these weights. Optimizers start afresh, and so does the clock."""
    agent = member_of(agent)
    fresh, names = loop.train_state, [network.name for network, *_ in agent.networks]
    params, state = (
        {k: x for k, x in (own | given).items() if k in names}
        for own, given in zip(loop.weights, weights, strict=False)
    )
    example = jax.tree.map(jnp.zeros_like, agent.shapes[1])
    begun = agent.learner.init(fresh.replace(params=params, state=state, slots={}), example)
    # A target is of no use beside another online network than the one that it followed.
    stale = {
        x.target.name for x in parts(agent.learner) if isinstance(x, Polyak) and x.online.name not in weights.params
    }
    params, state = ({k: x for k, x in given.items() if k not in stale} for given in weights)
    return loop.replace(train_state=begun.replace(params=begun.params | params, state=begun.state | state)).spread()


def _source(init: Any) -> _Source:
    if isinstance(init, Run):
        return _in_memory(init.policy.params, init.policy.state)._replace(settings=init.agent.settings)
    if not isinstance(init, str | os.PathLike):
        return _in_memory(_checked(init), None)
    if (checkpoint := (folder := RunFolder(init)).latest()) is None:
        raise UsageError(f"The run in {init} has no checkpoint yet, so there are no weights to start from.")

    def restore(part: str, name: str, shapes: Tree) -> Tree:
        prefix = f"{TRAIN_STATE}/{part}/{name}"
        try:
            return checkpoint.restore(shapes, prefix)
        except UsageError as error:
            raise _misfit(name, checkpoint.arrays(prefix), shapes) from error

    params, state = (checkpoint.children(f"{TRAIN_STATE}/{part}") for part in ("params", "state"))
    return _Source(params, state, restore, folder.settings["keywords"])


def _checked(init: Any) -> Params:
    if not isinstance(init, Mapping):
        raise UsageError(f"init takes a run folder, a Run or a dict of params; got {type(init).__name__}.")
    return dict(init)


def _in_memory(params: Params, state: State | None) -> _Source:
    def copy(part: str, name: str, shapes: Tree) -> Tree:
        given = (params if part == "params" else state or {})[name]
        if _shapes(given) != _shapes(shapes):
            raise _misfit(name, given, shapes)
        leaves = (np.asarray(x, like.dtype) for x, like in zip(*map(jax.tree.leaves, (given, shapes)), strict=True))
        return jax.tree.unflatten(jax.tree.structure(shapes), leaves)

    return _Source(params.keys(), None if state is None else state.keys(), copy)


def _shapes(tree: Tree) -> dict[str, tuple[int, ...]]:
    return {
        jax.tree_util.keystr(at, simple=True, separator="/"): np.shape(x) for at, x in jax.tree.leaves_with_path(tree)
    }


def _misfit(name: str, given: Tree, wanted: Tree) -> UsageError:
    theirs, ours = _shapes(given), _shapes(wanted)
    path = next((x for x in ours | theirs if theirs.get(x) != ours.get(x)), "")
    there, here = (f"has shape {x[path]}" if path in x else "is absent" for x in (theirs, ours))
    reason = f"{name}/{path} {there} in init, and {here} in this agent" if path else f"{name} has another dtype in init"
    return UsageError(
        f"{reason}. Build the agent with the same networks and spaces, or give a dict of the params that fit."
    )


def _compare_settings(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> None:
    """Those that change what the same weights compute."""
    dilated = theirs.get("recurrent") == "dilated"
    for name in ("activation", "obs_scaling", "pad_images", *(["dilated_pool"] if dilated else [])):
        if name in theirs and name in ours and theirs[name] != ours[name]:
            raise UsageError(f"The run that init names had {name}={theirs[name]!r}. Give this agent the same.")
    if theirs and ours.get("normalize") and bool(theirs.get("hindsight")) != bool(ours.get("hindsight")):
        logger.warning("hindsight changes how goals are normalized, so the networks of init must first adapt.")


def _compare_scaling(source: _Source, own: State, loaded: list[str]) -> None:
    """Networks are of use only with inputs and rewards that are scaled as they were."""
    theirs, ours = ({x for x in names if x in OBSERVATION_GROUPS} for names in (source.state or (), own))
    if source.state is None:
        if ours:
            logger.warning("A dict of params has no statistics to normalize by. To keep them, give init a run.")
    elif theirs != ours:
        raise UsageError(f"The run that init names had normalize={bool(theirs)}. Give this agent the same.")
    elif "critic" in loaded and any((x in source.state) != (x in own) for x in ("returns", PEAK)):
        logger.warning(
            "This agent scales rewards in another way than that of init, so the critic's values start wrong."
        )
