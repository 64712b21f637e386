"""The calls that made `runs.tar.xz`, and how to make it.

It is made with the source of commit 4241beb first on the path: `python tests/runs/released/cases.py`.
"""

import dataclasses
import json
import tarfile
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

import jaxrl as rl
from jaxrl.cli.main import main

ARCHIVE = Path(__file__).with_name("runs.tar.xz")
OPTIONS = {"progress": False, "eval_every": 0, "tensorboard": False}
STEPS = 16


class Camera(rl.CompiledEnv):
    """Noise in two channels of unlike size, and beside it, two numbers."""

    action_space, time_limit = Discrete(3), 5

    def __init__(self, side):
        self.observation_space = Dict(image=Box(0, 255, (side, side, 2), np.uint8), speed=Box(0, 9, (2,)))

    def reset(self, key):
        image = jax.random.uniform(key, self.observation_space["image"].shape) * jnp.array([255, 3])
        return (), {"image": image.astype(np.uint8), "speed": jax.random.uniform(key, (2,))}

    def step(self, state, action, key):
        return *self.reset(key), 1.0 * action, False


ON = {"hidden": (4,), "num_envs": 2, "horizon": 4}
OFF = {"hidden": (4,), "capacity": 32, "batch_size": 4, "warmup": 8}
DATA = {"hidden": (4,), "batch_size": 8}
POLE, PENDULUM = "jaxrl/CartPole-v1", "jaxrl/Pendulum-v1"
CALLS = {  # The folder, and its recipe, environment and keywords.
    **{name: (name, PENDULUM, ON) for name in ("ppo_kl", "a2c", "a3c", "reinforce")},
    **{name: (name, PENDULUM, OFF) for name in ("sac", "redq", "droq", "tqc", "crossq", "sql", "td3", "naf")},
    **{name: (name, PENDULUM, DATA) for name in ("bc", "td3_bc", "iql")},
    "offline_awr": ("offline_awr", PENDULUM, DATA | {"horizon": 4}),
    **{name: (name, PENDULUM, ON | {"minibatches": 2}) for name in ("ppo", "trpo", "awr")},
    "ddpg": ("ddpg", PENDULUM, OFF | {"hidden": (4, 4)}),
    "dqn": ("dqn", POLE, OFF),
    "curious": ("a2c", POLE, ON | {"curiosity": True, "curiosity_size": 2}),
    "feudal": ("feudal", POLE, ON | {"recurrent_size": 4, "embedding": 2, "goal_steps": 2, "radius": 2}),
    "mid_episode": ("sac", "Pendulum-v1", OFF),
    "pixels_15": ("dqn", Camera(15), OFF),
    "pixels_43": ("ppo", Camera(43), ON | {"minibatches": 2}),
}
_FLAGS = "--hidden 4 --no-progress --eval-every 0 --no-tensorboard"
COMMANDS = {
    "command": f"train dqn {POLE} --capacity 32 --batch-size 4 --warmup 8 {_FLAGS}",
    "sweep": f"sweep a2c {POLE} --num-envs 2 --horizon 4 --seeds 1 --grid learning-rate=0.01,0.1 --devices 1 {_FLAGS}",
}


def call(folder):
    """The agent, and the other arguments of `train`."""
    name, env, keywords = CALLS[folder]
    env, rng = rl.make(env), np.random.default_rng(0)
    obs, action = rng.normal(size=(17, 3)), rng.uniform(-2, 2, (16, 1))
    ended = np.arange(16) == 15
    data = {"observations": obs[:-1], "actions": action, "rewards": action[:, 0], "next_observations": obs[1:]}
    data = {"data": data | {"terminals": ended}} if rl.agents.RECIPES[name].offline else {}
    return rl.agents.RECIPES[name](env, **keywords), {"env": env, **data, **OPTIONS}


def observations(spaces):
    """Some of them lie many deviations from those of training."""
    rng = np.random.default_rng(0)

    def draw(leaf):
        if leaf.dtype == np.uint8:
            return rng.integers(256, size=(12, *leaf.shape), dtype=np.uint8)
        return rng.normal(size=(12, *leaf.shape)) * np.geomspace(0.1, 30, 12)[:, None]

    return jax.tree.map(draw, spaces.obs)


def as_read(run, obs):
    """What to give a network. The releases that made the archives normalized observations outside the networks."""
    return run.agent.actor.normalizer.obs(run.policy.state, obs) if hasattr(run.agent.actor, "normalizer") else obs


def behavior(run):
    """The greedy actions and, since few params decide a discrete one, the torso's features of a pixel agent."""
    obs, policy = observations(run.agent.spaces), run.policy
    found = {"actions": (policy.step(obs, None)[0] if run.agent.actor.recurrent else policy(obs)).tolist()}
    if isinstance(obs, dict):
        inputs = as_read(run, obs)
        for network, *_ in run.agent.networks:
            if network.name == "torso" or (network.name, run.agent.name) == ("critic", "dqn"):
                found[network.name] = np.asarray(network(policy.params, inputs, state=policy.state)).sum(-1).tolist()
    return found


class Thinned(rl.Learner):
    """Zeroes most of each large layer, so that the archive is small. The checkpoint's layout stays the same."""

    learner: rl.Learner

    def init(self, train_state, batch):
        def thin(x):
            return x * (jnp.arange(x.shape[-1]) < 3) if x.size > 500 else x

        return self.learner.init(train_state.replace(params=jax.tree.map(thin, train_state.params)), batch)

    def update(self, train_state, batch, key):
        return self.learner.update(train_state, batch, key)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, tarfile.open(ARCHIVE, "w:xz") as archive:
        expected = {}
        for folder in CALLS:
            agent, arguments = call(folder)
            agent = dataclasses.replace(agent, learner=Thinned(agent.learner))
            expected[folder] = behavior(rl.train(agent, **arguments, steps=STEPS, out=Path(root, folder)))
        for folder, line in COMMANDS.items():
            assert main([*line.split(), "--steps", str(STEPS), "--out", str(Path(root, folder))]) == 0
        Path(root, "expected.json").write_text(json.dumps(expected))
        archive.add(root, ".", filter=lambda entry: entry.replace(uname="", gname="", mtime=0, deep=False))
