"""Plays episodes and keeps their steps."""

from typing import Any

import jax
import numpy as np

from jaxrl.core import Spaces, Transition
from jaxrl.datasets.played import decoded
from jaxrl.datasets.tables import joined
from jaxrl.envs.teams.joint_agent import JointAgent
from jaxrl.errors import UsageError
from jaxrl.evaluation.evaluate import EvaluationOptions, Evaluator, evaluation_of, paired, warn_of_cap
from jaxrl.evaluation.functions import Function
from jaxrl.evaluation.policy import Policy


def rollout(
    policy: Policy | Function,
    env: Any,
    *,
    episodes: int = 5,
    seed: int = 0,
    sample: bool = False,
    max_steps: int | None = None,
) -> Transition:
    """Plays as `evaluate` does, and gives one episode's steps after another's as a `[N]` Transition of NumPy arrays.

    Observations and actions are in the environment's units, and the extras are its signals. `data=` and `read_data`
    know that of the result, and of its slices and changed copies. An episode that the cap stops is truncated there.
    A team gives one agent's steps after another's.

    Args:
        policy: `run.policy`, or any function from one observation to an action.
        env: Anything that `make` takes.
        episodes: How many.
        seed: Decides their starts and any sampled actions.
        sample: Sample actions instead of taking the greedy ones.
        max_steps: Stops an episode, with a warning. It defaults to 10,000, or to the time limit if that is longer.

    Examples:
        >>> steps = rl.rollout(lambda obs: 1.5, "jaxrl/Pendulum-v1", episodes=2)  # Its torques are from -2 to 2.
        >>> steps.shape, float(steps.action[0, 0])
        ((400,), 1.5)
        >>> float(rl.read_data(steps, "jaxrl/Pendulum-v1").action[0, 0])
        0.75
    """
    options = EvaluationOptions(episodes=episodes, seed=seed, sample=sample, max_steps=max_steps)
    policy, env = paired(policy, env, options)
    evaluator = Evaluator(policy.agent, env, options.episodes, options.sample, recording=True)
    played = evaluator.play(policy, options.seed, options.max_steps)
    if any(episode.steps is None for episode in played):
        raise UsageError(f"An episode of {env.name} had a NaN or infinite action, so it could not go on.")
    warn_of_cap(evaluation_of(played), "max_steps")
    steps, spaces = joined([episode.steps for episode in played]), env.spaces
    if isinstance(team := evaluator.agent, JointAgent):
        spaces = spaces.with_state() if team.member.spaces.shows_state and not team.blank_state else spaces
        steps = _by_agent(team, spaces, steps)
    return decoded(steps, spaces)


def _by_agent(team: JointAgent, spaces: Spaces, steps: Transition) -> Transition:
    rows = jax.device_get(team.replace(member=team.member.replace(spaces=spaces)).split(steps[:, None]))
    return jax.tree.map(lambda x: np.swapaxes(x, 0, 1)[rows.extras["mask"].T], rows.unmasked())
