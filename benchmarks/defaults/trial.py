"""One library's run at its defaults on one task, in a process and, for a peer, an environment of its own.

    python -m benchmarks.defaults.trial LIBRARY AGENT TASK STEPS SEED

The clock covers building the agent, compiling and training. It leaves out imports and scoring.
"""

import importlib
import importlib.metadata
import json
import sys
import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np

EPISODES = 20
PACKAGES = {"jaxrl": ("jaxrl", "jaxrl"), "sb3": ("stable_baselines3", "stable-baselines3"), "sbx": ("sbx", "sbx-rl")}
"""Each library's module and distribution."""

Policy = Callable[[np.ndarray], np.ndarray]


def score(policy: Policy, task: str) -> float:
    """The mean return of a policy for batches of observations. Every library meets the same starts."""
    envs = [gym.make(task) for _ in range(EPISODES)]
    obs = np.stack([env.reset(seed=1000 + i)[0] for i, env in enumerate(envs)])
    returns, live = np.zeros(EPISODES), set(range(EPISODES))
    while live:
        actions = np.asarray(policy(obs))
        for i in sorted(live):
            obs[i], reward, terminated, truncated, _ = envs[i].step(actions[i])
            returns[i] += reward
            if terminated or truncated:
                live.remove(i)
    return float(returns.mean())


def random_score(task: str) -> float:
    """That of uniform actions."""
    space = gym.make(task).action_space
    space.seed(0)
    return score(lambda obs: np.stack([space.sample() for _ in obs]), task)


def trial(library: str, agent: str, task: str, steps: int, seed: int) -> dict[str, object]:
    name, distribution = PACKAGES[library]
    module = importlib.import_module(name)
    recipe = getattr(module.agents, agent) if library == "jaxrl" else getattr(module, agent.upper())
    began = time.monotonic()
    if library == "jaxrl":
        built = recipe(task)
        policy = module.train(built, task, steps=steps, seed=seed, progress=False).policy
    else:
        model = recipe("MlpPolicy", task, seed=seed).learn(steps)

        def policy(obs: np.ndarray) -> np.ndarray:
            return model.predict(obs, deterministic=True)[0]

    seconds = time.monotonic() - began
    return {
        "mean_return": round(score(policy, task), 2),
        "seconds": round(seconds, 1),
        "version": importlib.metadata.version(distribution),
    } | ({"keywords": built.settings} if library == "jaxrl" else {})


if __name__ == "__main__":
    print(json.dumps(trial(*sys.argv[1:4], *map(int, sys.argv[4:6]))))
