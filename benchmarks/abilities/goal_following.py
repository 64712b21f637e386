"""Measures `cos(s_{t+c} - s_t, g_t)` for a trained FeUdal agent, and for three controls."""

import dataclasses
import functools

import jax
import numpy as np
from jax import Array

import jaxrl as rl
from benchmarks.abilities.experiments import Experiment
from jaxrl.actors import Explore
from jaxrl.ops import cosine
from jaxrl.training import rollouts


def goal_following(experiment: Experiment, run: rl.Run, seed: int) -> dict[str, float]:
    """The mean cosine over the windows in which the latent state moved.

    `cosine` is the agent as trained. `shuffled_goals` sets the same moves against the goals of other steps, and
    `random_worker` takes uniform actions under the same manager. A manager that only predicts the worker can beat
    both, so `imposed_goals` makes every goal random: only a worker that obeys then scores above 0.
    """

    def pairs(random_actions: float, random_goals: float) -> tuple[np.ndarray, np.ndarray]:
        step = jax.device_get(_play(experiment, run.state, np.uint32(1000 + seed), random_actions, random_goals))
        # The oldest entry of step t's window was set c steps before step t + 1.
        moves, goals = (
            step.extras["states"][1:, :, -1] - step.extras["states"][:-1, :, 0],
            step.extras["goals"][:-1, :, 0],
        )
        real = ~(step.terminated | step.truncated)[:-1] & goals.any(-1) & (np.linalg.norm(moves, axis=-1) > 1e-4)
        return moves[real], goals[real]

    moves, goals = pairs(0.0, 0.0)
    measured = {
        "cosine": (moves, goals),
        "shuffled_goals": (moves, np.random.default_rng(seed).permutation(goals)),
        "random_worker": pairs(1.0, 0.0),
        "imposed_goals": pairs(0.0, 1.0),
    }
    return {name: float(np.mean(jax.jit(cosine)(*pair))) for name, pair in measured.items()}


@functools.partial(jax.jit, static_argnums=0)
def _play(
    experiment: Experiment, train_state: rl.TrainState, seed: Array, random_actions: Array, random_goals: Array
) -> rl.Transition:
    env = experiment.environment
    agent = rl.agents.feudal(
        env, **experiment.keywords | {"num_envs": 64, "horizon": 500, "random_goals": random_goals}
    )
    agent = dataclasses.replace(agent, actor=Explore(agent.actor, env.spaces, probability=lambda _: random_actions))
    return rollouts.collect(agent, env, rollouts.start(agent, env, seed).replace(train_state=train_state))[1]
