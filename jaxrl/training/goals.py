"""Refuses hindsight where the environment's methods do not describe its steps, so that it would teach another task."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from jaxrl.core.agent import Agent
from jaxrl.core.errors import UsageError
from jaxrl.core.spaces import DESIRED, Spaces
from jaxrl.core.struct import parts
from jaxrl.envs.codec import encode_obs
from jaxrl.envs.env import Env
from jaxrl.envs.goal_trial import Step, trial
from jaxrl.learners.hindsight import WRONG_ENDS, Hindsight

_ENDS = (
    "The environment's episodes do not terminate where compute_terminated says, or it has none, so hindsight cannot "
    "tell where another goal would end them. Define compute_terminated(achieved_goal, desired_goal, info), and make it "
    "true just where the goal makes step terminate. If the goal never does, return False."
)


def require_one_task(agents: Iterable[Agent], env: Env) -> None:
    """Tries a few steps of `env` for those of the agents that have hindsight."""
    judged = {x.spaces: None for agent in agents for x in parts(agent.learner) if isinstance(x, Hindsight)}
    steps = trial(env) if judged else []
    for spaces in judged:
        for step in steps:
            _require_explained(step, spaces, env.name)


def require_known_ends(report: Mapping[str, Any]) -> None:
    """For the ends that a few steps do not reach. A goal on the very edge may be rounded either way."""
    if report.get(WRONG_ENDS, 0) > 0.02:
        raise UsageError(_ENDS)


def _require_explained(step: Step, spaces: Spaces, name: str) -> None:
    assert spaces.judge
    goals = encode_obs(Spaces(spaces.obs[DESIRED], ()), step.goals)
    relabeled, ends, _ = jax.device_get(spaces.judge(goals[[2, 2, 2]], goals))
    if not _close(step.reward, step.due[: 2 + step.pretended]).any():
        raise UsageError(
            f"A step of {name} paid {np.ravel(step.reward)[0]:g} where its compute_reward gives "
            f"{step.due[2 * step.pretended]:g}, so hindsight would teach another task. Make step return what "
            "compute_reward does, and pass it any cost in info. A wrapper that changes rewards must define "
            "compute_reward too."
        )
    if not _close(step.due, relabeled + (step.due - relabeled)[0]).all():
        raise UsageError(
            f"What a goal pays in {name} is not what the agent's compute_reward gives for the goals alone, so "
            "hindsight would teach another task. Build the agent for the environment that it trains in, and let info "
            "only add a cost that is the same for every goal."
        )
    if step.terminated if ends is None else ends[:2].all() and not (step.terminated or step.truncated):
        raise UsageError(_ENDS)


def _close(x: Any, y: Any) -> np.ndarray:
    return np.isclose(x, y, rtol=1e-3, atol=1e-4)
