"""Scores a policy on whole episodes."""

import dataclasses
import logging
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrl.core.agent import Agent
from jaxrl.core.errors import UsageError
from jaxrl.core.keywords import Keywords, count, setting
from jaxrl.core.types import Tree
from jaxrl.envs import batched
from jaxrl.envs.env import CompiledEnv, Env, GymEnv
from jaxrl.envs.make import make
from jaxrl.envs.spaces import difference
from jaxrl.training.policy import Policy, act, weights_of

logger = logging.getLogger("jaxrl")

DEFAULT_CAP = 10_000
_COMPILED_COPIES, _GYM_COPIES = 1024, 10


class EvaluationOptions(Keywords):
    """The keywords of `evaluate`."""

    episodes: int = count(default=100, help="How many episodes to play.")
    seed: int = setting(default=0, help="Decides their starts and any sampled actions.", low=0, high=2**32 - 1)
    sample: bool = setting(default=False, help="Sample actions instead of taking the greedy ones.")
    max_steps: int | None = count(default=None, help="Cap episodes; by default the time limit, or 10,000.", high=2**30)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """Each episode's undiscounted return, its length, and whether the cap stopped it before it ended."""

    returns: np.ndarray
    lengths: np.ndarray
    capped: np.ndarray

    @property
    def mean_return(self) -> float:
        """The mean of `returns`."""
        return float(np.mean(self.returns))

    def as_json(self) -> dict[str, Any]:
        """What `jaxrl eval --json` prints."""
        episodes = {"returns": self.returns.tolist(), "lengths": self.lengths.tolist()}
        return {"mean_return": self.mean_return, **episodes, "capped": int(self.capped.sum())}

    def __repr__(self) -> str:
        return f"Evaluation(mean_return={self.mean_return:.6g}, episodes={len(self.returns)})"


def evaluate(
    policy: Policy, env: Any, *, episodes: int = 100, seed: int = 0, sample: bool = False, max_steps: int | None = None
) -> Evaluation:
    """Plays `episodes` episodes. Each copy of the environment plays a fixed share, so short ones are not favored.

    Args:
        policy: `run.policy`.
        env: Anything that `make` takes, with the spaces that the policy was trained on.
        episodes: How many.
        seed: Decides their starts and any sampled actions, in streams that no training run uses.
        sample: Sample actions instead of taking the greedy ones.
        max_steps: Stops an episode, with a warning. It defaults to the time limit, or 10,000 if there is none.
    """
    if not isinstance(policy, Policy):
        raise UsageError(f"evaluate takes a Policy, such as run.policy; got {type(policy).__name__}.")
    env, options = make(env), EvaluationOptions(episodes=episodes, seed=seed, sample=sample, max_steps=max_steps)
    evaluation = play(policy, env, options)
    if not np.isfinite(evaluation.returns).all():
        raise UsageError(f"An episode of {env.name} had a NaN or infinite return, so there is no score.")
    warn_of_cap(evaluation, "max_steps")
    return evaluation


def warn_of_cap(evaluation: Evaluation, keyword: str) -> bool:
    """Says so if the cap stopped any episode, and returns whether it did."""
    if capped := int(evaluation.capped.sum()):
        message = "%d of %d episodes had not ended after %d steps and were stopped there. %s sets that cap."
        logger.warning(message, capped, len(evaluation.capped), evaluation.lengths.max(), keyword)
    return bool(capped)


def require_same_spaces(agent: Agent, env: Env) -> None:
    """Raises unless the agent can act in the environment."""
    if reason := difference(agent.spaces, env.spaces):
        raise UsageError(f"This agent was built for other spaces than those of {env.name}: {reason}")


def play(policy: Policy, env: Env, options: EvaluationOptions) -> Evaluation:
    """`evaluate`, for checked options and with no warning."""
    require_same_spaces(policy.agent, env)
    cap = options.max_steps or env.spaces.time_limit or DEFAULT_CAP
    rows: list[tuple[float, int, bool]] = []
    while wanted := options.episodes - len(rows):
        seed = episode_seed(options.seed, len(rows))
        if isinstance(env, CompiledEnv):
            n = min(options.episodes, _COMPILED_COPIES)
            played = _play_compiled(policy.agent, env, n, options.sample, weights_of(policy), seed, cap)
            rows += list(zip(*jax.device_get(played), strict=True))[:wanted]
        else:
            assert isinstance(env, GymEnv)
            rows += _play_gym(policy, env, wanted, options.sample, int(seed), cap)
    returns, lengths, capped = zip(*rows, strict=True)
    return Evaluation(np.array(returns, float), np.array(lengths, int), np.array(capped, bool))


def episode_seed(seed: int, played: int = 0) -> np.uint32:
    """The seed of the episodes after the first `played`, unrelated to a training run's `seed`."""
    return np.random.SeedSequence((seed, played), spawn_key=(1,)).generate_state(1)[0]


def play_compiled(agent: Agent, env: CompiledEnv, n: int, sample: bool, weights: Tree, seed: Array, cap: int) -> Tree:
    """The return, length and cap flag of one episode in each of `n` copies."""
    start_key, key = jax.random.split(jax.random.key(seed))
    first = batched.start(env, jax.random.split(start_key, n))

    def advance(current: tuple) -> tuple:
        t, envs, carry, returns, lengths, live = current
        keys = jax.random.split(jax.random.fold_in(key, t), n + 1)
        action, carry = act(agent, weights, envs.obs, carry, keys[n] if sample else None)
        envs, step = batched.step(env, envs, action, keys[:n], first)
        return t + 1, envs, carry, returns + jnp.where(live, step.reward, 0), lengths + live, live & ~step.ended

    start = 0, first, agent.initial_carry(n), jnp.zeros(n), jnp.zeros(n, jnp.int32), jnp.ones(n, bool)
    return jax.lax.while_loop(lambda current: (current[0] < cap) & jnp.any(current[-1]), advance, start)[3:]


_play_compiled = jax.jit(play_compiled, static_argnums=(0, 1, 2, 3))


def _play_gym(policy: Policy, env: GymEnv, episodes: int, sample: bool, seed: int, cap: int) -> list:
    """Up to `episodes` episodes. A copy that reaches the cap gives up the rest of its share."""
    n = env.num_envs or min(episodes, _GYM_COPIES)
    share = episodes // n + (np.arange(n) < episodes % n)
    returns, lengths, ended, rows = np.zeros(n), np.zeros(n, int), np.zeros(n, bool), []
    carry, key = policy.initial_carry(n), jax.random.key(np.uint32(seed))
    with env.open(n, seed) as stepper:
        while share.any():
            key, act_key = jax.random.split(key) if sample else (key, None)
            action, carry = act(policy.agent, weights_of(policy), stepper.obs, carry, act_key, ended)
            outcome = stepper.step(jax.tree.map(np.asarray, action))
            real = np.ones(n, bool) if outcome.mask is None else outcome.mask
            ended = outcome.terminated | outcome.truncated
            returns, lengths = returns + outcome.reward, lengths + real
            for i in np.flatnonzero(real & (share > 0) & (ended | (lengths >= cap))):
                rows.append((returns[i], lengths[i], not ended[i]))
                share[i] = share[i] - 1 if ended[i] else 0
            returns[ended], lengths[ended] = 0, 0
    return rows
