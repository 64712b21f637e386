"""The suites that are stepped on the host."""

import importlib

import gymnasium
import numpy as np

from tests.envs.adapters.cases.case import Case


class Registered:
    """An environment that importing `module` registers with Gymnasium, whose episodes report `scores`."""

    def __init__(self, module, name, scores=(), wrap=lambda env: env, **kwargs):
        self.env, self.scores = wrap(gymnasium.make(f"{module}:{name}", **kwargs)), scores

    def reset(self, seed):
        return self.env.reset(seed=seed)[0]

    def step(self, action, key):
        *outcome, info = self.env.step(action)
        return *outcome, {name: info[name] for name in self.scores}


def preprocessed(env):
    stacked = gymnasium.wrappers.FrameStackObservation(gymnasium.wrappers.AtariPreprocessing(env), 4)
    return gymnasium.wrappers.TimeLimit(stacked, 15)


def without_mission(env):
    return gymnasium.wrappers.FilterObservation(env, ["direction", "image"])


def control_task(domain, task, seconds):
    return importlib.import_module("dm_control.suite").load(domain, task, {"time_limit": seconds})


class Control:
    """Each episode's seed is the next draw of a generator, which the first seed starts."""

    def __init__(self, *task):
        self.env = control_task(*task)

    def reset(self, seed):
        self.seeds = self.seeds if seed is None else np.random.default_rng(seed)
        self.env.task.random.seed(self.seeds.integers(2**32))
        return self.env.reset().observation

    def step(self, action, key):
        step = self.env.step(action)
        return step.observation, step.reward, step.discount == 0, step.last(), {}


def pool(name, **kwargs):
    return importlib.import_module("envpool").make_gymnasium(name, **kwargs)


class PoolOfOne:
    def __init__(self, name, **kwargs):
        self.name, self.kwargs = name, kwargs

    def reset(self, seed):
        self.pool = self.pool if seed is None else pool(self.name, seed=seed, **self.kwargs)
        return self.pool.reset()[0][0]

    def step(self, action, key):
        return *(x[0] for x in self.pool.step(np.asarray(action)[None])[:4]), {}


RAM = {"obs_type": "ram", "max_num_frames_per_episode": 4 * 170}

CASES = [
    Case(
        "dm_control/cartpole-swingup",
        {"time_limit": 0.12},
        lambda: Control("cartpole", "swingup", 0.12),
        ends=["truncated"],
        instance=lambda: control_task("cartpole", "swingup", 0.12),
    ),
    Case(
        "dm_control/walker-walk",
        {"max_episode_steps": 10},
        lambda: Control("walker", "walk", 0.25),
        ends=["truncated"],
    ),
    Case("ALE/Breakout-v5", RAM, lambda: Registered("ale_py", "ALE/Breakout-v5", ["lives"], **RAM), steps=400),
    Case(
        "ALE/Pong-v5",
        {"preprocess": True, "max_episode_steps": 15},
        lambda: Registered("ale_py", "ALE/Pong-v5", wrap=preprocessed, frameskip=1),
        ends=["truncated"],
    ),
    Case(
        "envpool/CartPole-v1",
        {"max_episode_steps": 18},
        lambda: PoolOfOne("CartPole-v1", max_episode_steps=18),
        steps=80,
        instance=lambda: pool("CartPole-v1", num_envs=3, max_episode_steps=18),
    ),
    Case(
        "envpool/Hopper-v4",
        {"max_episode_steps": 18},
        lambda: PoolOfOne("Hopper-v4", max_episode_steps=18),
        steps=80,
    ),
    Case(
        "MiniGrid-LavaGapS5-v0",
        {"max_steps": 15},
        lambda: Registered("minigrid", "MiniGrid-LavaGapS5-v0", wrap=without_mission, max_steps=15),
        steps=80,
    ),
    Case(
        "FetchReach-v4",
        {"max_episode_steps": 10},
        lambda: Registered("gymnasium_robotics", "FetchReach-v4", ["is_success"], max_episode_steps=10),
        ends=["truncated"],
    ),
]
