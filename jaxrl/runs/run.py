"""A run's result, and how it is loaded from its folder."""

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxrl.core import Agent, TrainState
from jaxrl.envs.env import Env
from jaxrl.envs.make import remake
from jaxrl.errors import UsageError
from jaxrl.evaluation.policy import Policy
from jaxrl.runs import rebuilding, trust
from jaxrl.runs.checkpoint import Checkpoint
from jaxrl.runs.folder import RunFolder
from jaxrl.runs.resuming import Stored

TRAIN_STATE = "loop/train_state"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Run:
    """What `train` and `load` return.

    Attributes:
        policy: The trained policy.
        steps: Environment steps taken, or an offline agent's updates.
        metrics: One dict for each report, with `step`, `return`, `length` and the losses' metrics.
        evaluations: One dict for each evaluation during training.
        out: Its folder, if it has one.
    """

    policy: Policy
    steps: int
    metrics: list[dict[str, Any]]
    evaluations: list[dict[str, Any]]
    out: Path | None
    _state: Callable[[], TrainState]

    @property
    def agent(self) -> Agent:
        """The agent that was trained."""
        return self.policy.agent

    @functools.cached_property
    def state(self) -> TrainState:
        """Params, optimizer states and buffers. A loaded run reads them when first asked."""
        return self._state()

    def __repr__(self) -> str:
        returns = [f", return={row['return']:.4g}" for row in self.metrics if "return" in row][-1:]
        out = f", out={str(self.out)!r}" if self.out else ""
        return f"Run({self.agent.name!r}, steps={self.steps}{''.join(returns)}{out})"


def recorded_env(path: str | os.PathLike[str]) -> Env:
    """The environment that a run was trained in, if its folder can describe it and may be trusted that far."""
    source = recorded_source(path)
    if "id" not in source:
        raise UsageError(f"The run in {path} used {source['name']}, which was built in Python. Name it with --env.")
    if changed := source.get("attributes"):
        raise UsageError(f"The run in {path} set {changed} on {source['id']} in Python. Name it with --env.")
    try:
        trust.require_env(source["id"], source["kwargs"], source.get("wrappers", []), Path(path).expanduser())
    except trust.Untrusted as error:
        raise UsageError(
            f"{error} If you trust it, give the environment yourself with --env, --env-arg and --wrapper. Where only "
            "a module is in question, --import is enough."
        ) from error
    return Stored.at(path).env_as_begun(remake(source))


def recorded_source(path: str | os.PathLike[str]) -> dict[str, Any]:
    """What a folder says of its environment, not yet vetted. It has no say in how many processes are started."""
    source = RunFolder(path).settings.get("env", {})
    with contextlib.suppress(ValueError):
        match source:
            case {"kwargs": str(text)} if isinstance(source.get("id", source.get("name")), str):
                arguments, wrappers = json.loads(text), source.get("wrappers", [])
                if isinstance(arguments, dict) and isinstance(wrappers, list) and all(type(x) is str for x in wrappers):
                    return source | {"kwargs": arguments, "workers": 0}
    raise UsageError(f"The run in {path} does not record an environment as training does. Name one with --env.")


def recorded_arguments(folder: RunFolder) -> dict[str, Any]:
    """The arguments that `make` was given for a run's environment, `action_repeat` among them."""
    try:
        return dict(json.loads(folder.settings["env"]["kwargs"]))
    except (LookupError, TypeError, ValueError) as error:
        raise UsageError(f"The record of the environment in {folder.path} is damaged.") from error


def load(path: str | os.PathLike[str], agent: Agent | None = None, *, best: bool = False) -> Run:
    """Opens a run folder at its last intact checkpoint. It builds no environment.

    For a run of your own recipe it calls that recipe, provided that you have imported its module, installed it or
    trained with it on this machine. It imports no other module that the folder names, and calls nothing else.

    Args:
        path: The folder that `train` was given as `out`.
        agent: The same agent, built again. It is needed only if it was built by hand, or given networks or parts.
        best: Take the policy that scored best during training. Its `state` has no optimizer or buffer.
    """
    folder = RunFolder(path)
    agent = agent and rebuilding.accepted(folder, agent)
    checkpoint = folder.best() if best else folder.latest()
    if checkpoint is None:
        raise UsageError(f"The run in {folder.path} has no checkpoint yet.")
    run = from_checkpoint(folder, checkpoint, agent or rebuilding.rebuilt(folder), whole=not best)
    if agent:  # After the weights, since an array that does not fit says more.
        rebuilding.require_same_acting(folder, agent, "This agent", "Build it as it was.")
    return run


def from_checkpoint(folder: RunFolder, checkpoint: Checkpoint, agent: Agent, *, whole: bool = True) -> Run:
    """The run at a checkpoint. Only what acting needs is read at once, since replay can be large."""
    shapes = agent.shapes[0]
    weights = [
        checkpoint.restore(getattr(shapes, name), f"{TRAIN_STATE}/{name}") for name in ("params", "state", "step")
    ]

    def state() -> TrainState:
        if whole and (lacking := rebuilding.lacking(folder, agent)):
            raise rebuilding.needs_agent(folder, lacking)
        slots = checkpoint.restore(shapes.slots, f"{TRAIN_STATE}/slots") if whole else {}
        return TrainState(weights[0], weights[1], slots, weights[2])

    policy = Policy(agent, *weights, action_repeat=recorded_arguments(folder).get("action_repeat"))
    return Run(policy, checkpoint.info["step"], folder.metrics(), folder.evaluations(), folder.path, state)
