"""Which ways an agent takes around the pillar, and how soon it recovers when its favorite is walled off."""

import functools
from typing import Any

import jax
import numpy as np

import jaxrl as rl
from benchmarks.abilities.experiment import Experiment
from benchmarks.abilities.tasks import TwoRoutes

EPISODES, WINDOW, PATIENCE, MARGIN = 1000, 100, 6000, 1.0


def routes(experiment: Experiment, run: rl.Run, seed: int) -> dict[str, float]:
    """The share of sampled episodes on the rarer route, and the steps of fine-tuning that a wall on the other costs.

    The agent has recovered when the training episodes of `WINDOW` steps come within `MARGIN` of its return before
    the wall. One that has not after `PATIENCE` steps is counted at that.
    """
    left, right = _shares(run.policy, experiment.environment, seed)
    before = rl.evaluate(run.policy, experiment.environment, sample=True, seed=seed).mean_return
    env, agent = _walled(experiment, -1 if left > right else 1)

    def recovered(report: dict[str, Any]) -> bool:
        return report.get("return", -np.inf) >= before - MARGIN

    tuned = rl.train(
        agent, env, steps=PATIENCE, seed=seed, init=run, log_every=WINDOW, callback=recovered, progress=False
    )
    return {"rarer route": min(left, right), "steps to recover": tuned.steps}


@functools.cache
def _walled(experiment: Experiment, side: int) -> tuple[TwoRoutes, rl.Agent]:
    env = TwoRoutes(blocked=side)
    keywords = experiment.keywords | {"warmup": 0} | ({"ramp_steps": 0} if experiment.agent == "sql" else {})
    return env, rl.agents.RECIPES[experiment.agent](env, **keywords)


def _shares(policy: rl.Policy, env: TwoRoutes, seed: int) -> tuple[float, float]:
    """Of the episodes that pass the pillar's middle on its left, and on its right."""
    keys = jax.random.split(jax.random.key(seed), EPISODES)
    (state, obs), side, step = jax.vmap(env.reset)(keys), np.zeros(EPISODES), jax.jit(jax.vmap(env.step))
    for key in keys[: env.time_limit]:
        state, obs, *_ = step(state, policy(obs, key=key), keys)
        side = np.where((side == 0) & (obs[:, 1] > 0), np.sign(obs[:, 0]), side)
    return float(np.mean(side < 0)), float(np.mean(side > 0))
