"""Measures `cos(s_{t+c} - s_t, g_t)` for a trained FeUdal worker."""

import functools

import jax
import numpy as np
from jax import Array

import jaxrl as rl
from benchmarks.abilities.experiment import Experiment
from jaxrl.ops import cosine
from jaxrl.training import rollouts


def goal_following(experiment: Experiment, run: rl.Run, seed: int) -> dict[str, float]:
    """The mean cosine over the windows in which the latent state moved.

    Under its own goals, a manager that only predicts the worker would score well. So every goal is random here, and
    only a worker that obeys scores above 0.
    """
    step = jax.device_get(_play(experiment, run.state, np.uint32(1000 + seed)))
    # The oldest entry of step t's window was set c steps before step t + 1.
    moves, goals = step.extras["states"][1:, :, -1] - step.extras["states"][:-1, :, 0], step.extras["goals"][:-1, :, 0]
    real = ~(step.terminated | step.truncated)[:-1] & goals.any(-1) & (np.linalg.norm(moves, axis=-1) > 1e-4)
    return {"cosine under random goals": float(np.mean(np.asarray(cosine(moves, goals))[real]))}


@functools.partial(jax.jit, static_argnums=0)
def _play(experiment: Experiment, train_state: rl.TrainState, seed: Array) -> rl.Transition:
    env = experiment.environment
    agent = rl.agents.feudal(env, **experiment.keywords | {"num_envs": 64, "horizon": 500, "random_goals": 1.0})
    return rollouts.collect(agent, env, rollouts.start(agent, env, seed).replace(train_state=train_state))[1]
