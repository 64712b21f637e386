"""How far a soft critic's values are from the returns that its policy goes on to get (Chen et al. 2021, sec. 3)."""

from typing import Any

import gymnasium
import jax
import numpy as np

import jaxrl as rl
from benchmarks.returns.arm import Arm
from jaxrl.core import Apply
from jaxrl.core.view import reward_scale
from jaxrl.objectives.critics import q_values

STEPS = 5000
NEGLIGIBLE = 0.03
"""A step before a time limit counts only if the discount has shrunk what the limit cuts off to this share."""


def soft_returns(reward: np.ndarray, bonus: np.ndarray, gamma: float, *, terminated: bool) -> np.ndarray:
    """What `Q(s_t, a_t)` estimates, for the steps of an episode that count. It has the bonuses of later steps only."""
    returns, later = np.zeros(len(reward)), 0.0
    for t in reversed(range(len(reward))):
        returns[t] = reward[t] + gamma * later
        later = returns[t] + bonus[t]
    return returns if terminated else returns[gamma ** np.arange(len(reward), 0, -1) <= NEGLIGIBLE]


def q_bias(arm: Arm, env: Any, run: rl.Run, seed: int) -> dict[str, float]:
    """The mean and the standard deviation of the critics' mean error, as shares of the mean size of the returns.

    They are taken over whole episodes of sampled actions, with at least `STEPS` steps in all.
    """
    networks, params, state = {x.name: x for x, *_ in run.agent.networks}, run.state.params, run.state.state
    alpha, scale = float(networks["alpha"](params)), float(reward_scale(state))

    @jax.jit
    def act(obs: jax.Array, step: int) -> tuple[jax.Array, ...]:
        apply, key = Apply(params, state, None).frozen, jax.random.fold_in(jax.random.key(seed), step)
        action, log_prob = apply(networks["policy"], obs[None]).sample_and_log_prob(seed=key)
        return action[0], log_prob[0], q_values(apply, networks["critic"], obs[None], action).mean()

    task = gymnasium.wrappers.RescaleAction(gymnasium.make(arm.task), np.float32(-1), np.float32(1))
    step, errors, returns = 0, [], []
    while step < STEPS:
        (obs, _), rows, terminated, truncated = task.reset(seed=step), [], False, False
        while not (terminated or truncated):
            action, log_prob, q = map(np.asarray, act(obs.astype(np.float32), step := step + 1))
            obs, reward, terminated, truncated, _ = task.step(action)
            rows.append((scale * float(reward), -alpha * log_prob, q))
        rewards, bonuses, values = np.transpose(rows)
        returns.extend(true := soft_returns(rewards, bonuses, run.agent.settings["gamma"], terminated=terminated))
        errors.extend(values[: len(true)] - true)
    size = np.mean(np.abs(returns))
    return {"bias": float(np.mean(errors) / size), "spread": float(np.std(errors) / size)}
