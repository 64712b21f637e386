"""Starts a run from the weights of another."""

import contextlib
import functools
import logging
import os
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.core import Agent, Params, State, Tree
from jaxrl.datasets.data import checksum
from jaxrl.envs.nests import named_leaves
from jaxrl.envs.spaces import difference, from_json
from jaxrl.envs.teams.joint_agent import member_of
from jaxrl.errors import UsageError
from jaxrl.evaluation.policy import Policy
from jaxrl.learners.averaged import AVERAGES
from jaxrl.runs import rebuilding
from jaxrl.runs.folder import RunFolder
from jaxrl.training import probing
from jaxrl.training.rollouts import RunState
from jaxrl.training.run import TRAIN_STATE, Run, load
from jaxrl.wiring.first_layers import OBSERVATION_GROUPS
from jaxrl.wiring.rewards import PEAK

logger = logging.getLogger("jaxrl")

REWARD_SCALES = "returns", PEAK
"""The entries of an agent's state by which it divides rewards."""


class InitialWeights(NamedTuple):
    """The entries of an agent's params and state that come from elsewhere."""

    params: Params
    state: State


class _Source(NamedTuple):
    """What `init` holds.

    Attributes:
        params: The names in its params.
        state: The names in its state.
        read: `read(part, name, shapes)` is one entry of either.
        owner: The policy that they belong to, the folder if its agent cannot be built, or None for a dict.
    """

    params: Collection[str]
    state: Collection[str]
    read: Callable[[str, str, Tree], Tree]
    owner: Policy | RunFolder | None


def label(init: Any) -> str | None:
    """What a run folder records of `train`'s keyword. It is None for a folder that cannot be read now."""
    if isinstance(init, str | os.PathLike):
        saved = _saved_params(init)
        return saved and f"params with checksum {saved[1]}"
    return f"params with checksum {checksum(init.policy.params if isinstance(init, Run) else _checked(init))}"


def has_policy(init: Any, agent: Agent) -> bool:
    """Whether `init` has all the networks that the agent acts with. A folder that is gone is taken to have had them."""
    if isinstance(init, str | os.PathLike):
        names = (_saved_params(init) or [agent.shapes[0].params])[0]
    else:
        names = init.policy.params if isinstance(init, Run) else _checked(init)
    return _covers(names, agent)


def read(init: Any, agents: Collection[Agent]) -> dict[Agent, InitialWeights]:
    """What each agent takes from `train`'s keyword. It refuses one in which the weights would change their meaning."""
    if init is None or not agents:
        return {}
    source = _source(init)
    return {agent: _taken(source, agent) for agent in agents}


def load_weights(agent: Agent, loop: RunState, weights: InitialWeights) -> RunState:
    """The state before the first step, with these weights. Optimizers start afresh, and so does the clock."""
    agent = member_of(agent)
    fresh, names = loop.train_state, _networks(agent)
    params, state = (
        {k: x for k, x in (own | given).items() if k in names}
        for own, given in zip(loop.weights, weights, strict=False)
    )
    example = jax.tree.map(jnp.zeros_like, agent.shapes[1])
    begun = agent.learner.init(fresh.replace(params=params, state=state, slots={}), example)
    # A scale that larger rewards have set would never come down, so it is measured again.
    state = {name: x for name, x in weights.state.items() if name not in REWARD_SCALES}
    return loop.replace(
        train_state=begun.replace(params=begun.params | weights.params, state=begun.state | state)
    ).spread()


def _taken(source: _Source, agent: Agent) -> InitialWeights:
    shapes, networks = agent.shapes[0], _networks(agent)
    own_state = {name: x for name, x in agent.actor.policy_state(shapes.state).items() if jax.tree.leaves(x)}
    if not (loaded := [name for name in networks if name in source.params]):
        raise UsageError(f"init has the networks {sorted(source.params)}, and none is one of this agent's: {networks}.")
    _require_statistics(source, own_state)
    fresh = [name for name in networks if name not in loaded]
    # The learner's own params, such as a target, may follow a network that starts afresh. It then makes them again.
    left = shapes.params.keys() - loaded if fresh else set()
    params, state = (
        {name: source.read(part, name, x) for name, x in own.items() if name in theirs and name not in left}
        for part, own, theirs in (("params", shapes.params, source.params), ("state", own_state, source.state))
    )
    state |= {name: x for name, x in shapes.state.items() if not jax.tree.leaves(x)}  # Such as the first layers.
    if isinstance(source.owner, Policy) and source.owner.agent is not agent:
        _require_same_meaning(source.owner, agent, InitialWeights(params, state), loaded)
    elif isinstance(source.owner, RunFolder) and _covers(loaded, agent):
        _require_recorded_acting(source.owner, agent)
    logger.info("Loaded %s from init.%s", ", ".join(loaded), f" It lacks {', '.join(fresh)}." if fresh else "")
    return InitialWeights(params, state)


def _networks(agent: Agent) -> list[str]:
    return [network.name for network, *_ in agent.networks]


def _covers(names: Collection[str], agent: Agent) -> bool:
    fresh = set(_networks(agent)).difference(names)
    return not (fresh and fresh & probing.acting_networks(agent))


def _require_statistics(source: _Source, own: State) -> None:
    """Empty statistics leave observations as they are only until the first update, so no comparison would tell."""
    theirs, ours = ({x for x in names if x in OBSERVATION_GROUPS} for names in (source.state, own))
    if source.owner is None and ours - theirs:
        logger.warning("This dict of params has no statistics to normalize by. To keep them, give init a run.")
    elif source.owner and bool(theirs) != bool(ours):
        raise UsageError(f"The run given as init had normalize={bool(theirs)}. Give this agent the same.")


def _require_same_meaning(old: Policy, agent: Agent, weights: InitialWeights, loaded: list[str]) -> None:
    """Runs both agents. Their actions are compared unless each acts with a network that the other does not."""
    spaces = old.agent.spaces
    theirs, ours = (dict(named_leaves(x.obs, "obs")) for x in (spaces, agent.spaces))
    if any(theirs[path].shape != ours[path].shape for path in theirs.keys() & ours.keys()):
        return  # These networks take inputs of any size, and the two agents have no observation in common.
    blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), (agent.shapes[0].params, agent.shapes[0].state))
    before, after = (old.agent, old.params, old.state), (agent, blank[0] | weights.params, blank[1] | weights.state)

    shared = [name for name in loaded if name in _networks(old.agent)]
    then, now = probing.outputs(*before, shared), probing.outputs(*after, shared)
    for name in (name for name in shared if not probing.agree(then[name], now[name])):
        raise _changed(f"the network {name!r} would give other outputs for the same inputs", old.agent, agent)
    read_then, read_now = map(probing.acting_networks, (old.agent, agent))
    is_one_policy = read_then & read_now and (read_then <= read_now or read_now <= read_then)
    if is_one_policy and not probing.agree(probing.actions(*before, spaces), probing.actions(*after, spaces)):
        raise _changed("the policy would take other actions on the same observations", old.agent, agent)


def _changed(what: str, old: Agent, new: Agent) -> UsageError:
    """The comparison cannot say why, so the error lists what differs. Floats are rarely the cause."""
    clues = [f"the agent was {old.name}, and is {new.name}"] * (old.name != new.name)
    clues += filter(None, [difference(old.spaces, new.spaces)])
    keywords = {name: x for name, x in old.settings.items() if new.settings.get(name, x) != x and type(x) is not float}
    if keywords:
        clues.append(f"the run had {', '.join(f'{name}={x!r}' for name, x in keywords.items())}")
    return UsageError(
        f"With the weights of init, {what}: {'; '.join(clues) or 'the two agents were built differently'}. Build the "
        "agent and its spaces as they were. To load the weights anyway, give init a dict of params."
    )


def _require_recorded_acting(folder: RunFolder, agent: Agent) -> None:
    """The folder's own agent cannot be run, so this one must act as the folder says that it did."""
    advice = f"To have the two compared, build the run's agent and give init=rl.load({str(folder.path)!r}, agent)."
    if change := difference(from_json(folder.settings["spaces"]), agent.spaces):
        raise UsageError(f"The weights of init are for other spaces: {change}. {advice}")
    rebuilding.require_same_acting(folder, agent, "The way that this agent acts", advice)


def _source(init: Any) -> _Source:
    if isinstance(init, Run):
        return _in_memory(init.policy.params, init.policy.state, init.policy)
    if not isinstance(init, str | os.PathLike):
        params = _checked(init)
        return _in_memory(params, {name: params.pop(name) for name in OBSERVATION_GROUPS if name in params}, None)
    folder = RunFolder(init)
    if "call" not in folder.recipe or folder.recipe["name"].partition(":")[0] in sys.modules:  # Nothing is imported.
        with contextlib.suppress(UsageError):
            return _source(load(init))
    if (checkpoint := folder.latest()) is None:
        raise UsageError(f"The run in {init} has no checkpoint yet, so there are no weights to start from.")

    networks, entries = (checkpoint.children(f"{TRAIN_STATE}/{part}") for part in ("params", "state"))
    averaged = checkpoint.children(averages := f"{TRAIN_STATE}/state/{AVERAGES}")

    def restore(part: str, name: str, shapes: Tree) -> Tree:
        prefix = f"{averages}/{name}" if part == "params" and name in averaged else f"{TRAIN_STATE}/{part}/{name}"
        try:
            return checkpoint.restore(shapes, prefix)
        except UsageError as error:
            raise _misfit(name, checkpoint.arrays(prefix), shapes) from error

    return _Source(networks, entries - {AVERAGES}, restore, folder)


def _saved_params(path: str | os.PathLike[str]) -> tuple[set[str], str] | None:
    """The names and the checksum of the params in a folder's last checkpoint."""
    with contextlib.suppress(UsageError, OSError):
        files = RunFolder(path).saved_steps().values()
        return _read_params(Path(path).expanduser().absolute(), *((x.name, x.stat().st_ctime_ns) for x in files))
    return None


@functools.lru_cache(maxsize=1)
def _read_params(path: Path, *versions: tuple[str, int]) -> tuple[set[str], str] | None:
    """Opening a checkpoint reads all of its replay, and a sweep asks once for each point."""
    checkpoint, prefix = RunFolder(path).latest(), f"{TRAIN_STATE}/params"
    return (checkpoint.children(prefix), checksum(list(checkpoint.arrays(prefix).values()))) if checkpoint else None


def _checked(init: Any) -> Params:
    if not isinstance(init, Mapping):
        raise UsageError(f"init takes a run folder, a Run or a dict of params; got {type(init).__name__}.")
    return dict(init)


def _in_memory(params: Params, state: State, owner: Policy | None) -> _Source:
    def copy(part: str, name: str, shapes: Tree) -> Tree:
        given = (params if part == "params" else state)[name]
        if _shapes(given) != _shapes(shapes):
            raise _misfit(name, given, shapes)
        leaves = (np.asarray(x, like.dtype) for x, like in zip(*map(jax.tree.leaves, (given, shapes)), strict=True))
        return jax.tree.unflatten(jax.tree.structure(shapes), leaves)

    return _Source(params.keys(), state.keys(), copy, owner)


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
