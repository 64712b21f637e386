"""The calls that made `full.tar.xz`, whose replays are full of n-step sums.

It is made with the source of commit 70a36c0 first on the path: `python tests/runs/released/full.py`.
"""

import contextlib
import json
import tarfile
import tempfile
import zlib
from pathlib import Path

import haiku as hk
import jax
import numpy as np

import jaxrl as rl

ARCHIVE, STEPS = Path(__file__).with_name("full.tar.xz"), 120
SIZES = {"capacity": 45, "batch_size": 4, "warmup": 8, "num_envs": 2, "n_step": 3, "normalize": False}
CALLS = {  # The folder, and its environment, the environment's arguments and the keywords.
    "vectors": ("jaxrl/CartPole-v1", {"max_episode_steps": 7}, {}),
    "pixels": ("jaxrl/Catch-v0", {"size": 7}, {}),
    "ranked_pixels": ("jaxrl/Catch-v0", {"size": 7}, {"prioritized": True}),
}


def critic(obs):
    """Small, for the archive's sake."""
    return hk.Linear(2 if obs.ndim == 2 else 3)(hk.Flatten()(obs.astype(float)))


def call(name):
    """The agent and its environment."""
    env, arguments, keywords = CALLS[name]
    env = rl.make(env, **arguments)
    return rl.agents.dqn(env, critic=critic, **SIZES | keywords), env


def train(name, out, steps):
    return rl.train(*call(name), steps=steps, out=out, progress=False, eval_every=0, tensorboard=False)


def checksums(rows):
    """One for each different transition."""
    fields = rows.obs, rows.action, rows.reward, rows.next_obs, rows.terminated, rows.extras["steps"]
    return sorted(
        {zlib.crc32(b"".join(x.tobytes() for x in row)) for row in zip(*map(np.asarray, fields), strict=True)}
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, tarfile.open(ARCHIVE, "w:xz") as archive, contextlib.chdir(root):
        rings = {name: train(name, name, STEPS).state.slots["replay"]["ring"] for name in CALLS}
        held = {name: checksums(x.read(x.sample(jax.random.key(0), 5000))) for name, x in rings.items()}
        Path("expected.json").write_text(json.dumps(held))
        archive.add(root, ".", filter=lambda entry: entry.replace(uname="", gname="", mtime=0, deep=False))
