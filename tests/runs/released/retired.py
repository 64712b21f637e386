"""The calls that made runs with behavior that has since been removed, and how to make their two archives.

Put the package `jaxrl` of a release first on the path, and this repository second. Then run
`python -P -m tests.runs.released.retired COMMIT`, where the release's commit is 4241beb or 70a36c0.
"""

import contextlib
import json
import sys
import tarfile
import tempfile
from pathlib import Path

import jax
import numpy as np
from gymnasium.spaces import Box, Dict

import jaxrl as rl
from tests.runs.released.cases import OFF, ON, OPTIONS, PENDULUM, POLE, STEPS, Thinned, as_read, observations


class Scene(rl.CompiledEnv):
    """Noise in three vectors, and in images of these sizes. Its actions are continuous, so they show any change."""

    action_space, time_limit = Box(-1, 1, (1,)), 5

    def __init__(self, *sizes):
        images = {f"image_{index}": Box(0, 255, (*size, 2), np.uint8) for index, size in enumerate(sizes)}
        self.observation_space = Dict(images | {name: Box(0, 9, (2,)) for name in ("gust", "speed", "vane")})

    def reset(self, key):
        def draw(space):  # Few images differ, which keeps the archive small.
            image = np.random.default_rng(0).integers(4, size=space.shape) * [80, 1] if space.shape[1:] else None
            noise = jax.random.uniform(key, space.shape[-1:])
            return noise if image is None else (image * (noise > 0.3)).astype(np.uint8)

        return (), {name: draw(space) for name, space in self.observation_space.items()}

    def step(self, state, action, key):
        return *self.reset(key), action[0], False


class Still(rl.Learner):
    def init(self, train_state, batch):
        return train_state

    def update(self, train_state, batch, key):
        return train_state, rl.Aux()


def by_hand(env):
    policy = rl.Network("policy", rl.networks.squashed_policy(env.spaces, rl.networks.MLP((4,))))
    networks = [(policy, env.spaces.zero_obs(1))]
    return rl.Agent(spaces=env.spaces, networks=networks, actor=rl.actors.Sample(policy), learner=Thinned(Still()))


PPO, SAC = ON | {"minibatches": 2, "epochs": 1}, OFF | {"updates": 1, "n_step": 2}
DILATED, CURIOUS = {"recurrent": "dilated", "recurrent_size": 4}, {"curiosity": True, "curiosity_size": 2}
WINDOWS = {"capacity": 64, "sequence_length": 2, "burn_in": 1}
FEUDAL = ON | {"recurrent_size": 4, "embedding": 2, "goal_steps": 2, "radius": 2}
CLIPPED, MEAN, UNPAID = {"obs_scaling": "clipped"}, {"dilated_pool": "mean"}, {"window_entropy": False}
CALLS = {  # For each release and folder: the recipe, the environment, the keywords, and those that are gone.
    "4241beb": {
        "dilated": ("ppo", PENDULUM, PPO | DILATED, {}),
        "curious_replay": ("td3", PENDULUM, OFF | CURIOUS, {}),
        "by_hand": (None, Scene((15, 17)), {}, {}),
    },
    "70a36c0": {
        "clipped": ("sac", Scene((15, 14), (14, 15)), SAC, CLIPPED | UNPAID | {"pad_images": False}),
        "unpadded_42": ("ppo", Scene((42, 39)), PPO, {"pad_images": False}),
        "dilated": ("ppo", PENDULUM, PPO | DILATED, {}),
        "dilated_mean": ("ppo", Scene(), PPO | DILATED | {"critic_only": ("speed", "vane")}, MEAN),
        "dilated_replay": ("crossq", PENDULUM, SAC | DILATED | WINDOWS, MEAN | UNPAID),
        "stored_bonus": ("dqn", POLE, OFF | CURIOUS | {"curiosity_model": "rnd"}, {"stored_bonus": True}),
        "judge_random": ("feudal", POLE, FEUDAL, {"judge_random": False}),
        "per_episode": ("ppo_kl", PENDULUM, ON | {"epochs": 1}, {"per_episode": True}),
        "quantiles": ("sac", PENDULUM, SAC, {"quantiles": 3, "drop": 1, "dropout": 0.1}),
    },
}


def archive_of(release):
    return Path(__file__).with_name(f"retired_{release}.tar.xz")


def build(name, env, keywords):
    return rl.agents.RECIPES[name](env, **keywords) if name else by_hand(env)


def behavior(run):
    """The greedy actions over three steps, and the critic's values at the start of an episode."""
    agent, policy, carry, found = run.agent, run.policy, None, {"actions": []}
    obs = observations(agent.spaces)
    for _ in range(3):
        action, carry = policy.step(obs, carry)
        found["actions"].append(action.tolist())
    examples = {network.name: (network, inputs) for network, *inputs in agent.networks}
    if "critic" in examples and agent.name != "feudal":
        seen = as_read(run, obs)
        if "torso" in examples:
            torso, (_, *zeros) = examples["torso"]
            zeros = jax.tree.map(lambda x: np.repeat(x[:1], len(action), 0), zeros)
            seen = torso(policy.params, seen, *zeros, state=policy.state)
            seen = seen[0] if zeros else seen
        critic, (_, *others) = examples["critic"]
        values = critic(policy.params, seen, *(action for _ in others), state=policy.state)
        found["values"] = np.asarray(getattr(values, "values", values)).tolist()
    return found


if __name__ == "__main__":
    path = archive_of(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as root, tarfile.open(path, "w:xz") as archive, contextlib.chdir(root):
        expected = {}
        for folder, (name, env, keywords, gone) in CALLS[sys.argv[1]].items():
            agent = build(name, env := rl.make(env), keywords | gone)
            if folder in ("clipped", "unpadded_42"):  # In both places, so that it is not recorded as replaced.
                vars(agent)["learner"] = vars(agent.settings.origin.built)["learner"] = Thinned(agent.learner)
            expected[folder] = behavior(rl.train(agent, env, **OPTIONS, steps=STEPS, out=folder))
        Path("expected.json").write_text(json.dumps(expected))
        archive.add(root, ".", filter=lambda entry: entry.replace(uname="", gname="", mtime=0, deep=False))
