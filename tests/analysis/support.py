"""Run folders written without training."""

import json

from jaxrl.runs.folder import RunWriter


def write_run(path, score, *, seed=0, agent="ppo", env="CartPole-v1", env_args=None, steps=1000, **keywords):
    """A run whose return climbs to `score`. With None it has logged nothing."""
    source = {"id": env, "kwargs": json.dumps(env_args or {}), "wrappers": []}
    settings = {"agent": agent, "env": source, "seed": seed, "keywords": {"gamma": 0.99} | keywords}
    with RunWriter(path, settings, tensorboard=False) as writer:
        for share in () if score is None else (0.5, 1.0):
            writer.log(share * steps, {"return": share * score})
            writer.log_evaluation(share * steps, {"mean_return": share * score, "returns": [share * score]})
    return path
