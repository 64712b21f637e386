"""The calls that made `later.tar.xz`, and how to make it.

It is made with the package `jaxrl` of commit 70a36c0 first on the path, and this repository second:
`python -P -m tests.runs.released.later`.
"""

import contextlib
import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np

import jaxrl as rl
from jaxrl.cli.main import main
from tests.runs.released.cases import OFF, ON, OPTIONS, PENDULUM, POLE, STEPS, Thinned, as_read, observations

ARCHIVE = Path(__file__).with_name("later.tar.xz")

SMALL, CORE = OFF | {"num_envs": 1, "capacity": 64}, {"recurrent": "lstm", "recurrent_size": 4}
CALLS = {  # The folder, and its recipe, environment, the environment's arguments and the keywords.
    "sac": ("sac", PENDULUM, {}, OFF),
    "ppo": ("ppo", PENDULUM, {}, ON | {"minibatches": 2}),
    "categorical_sac": ("categorical_sac", PENDULUM, {}, SMALL | {"policy_hidden": (4,)}),
    "pixels": ("dqn", "jaxrl/Catch-v0", {"size": 7}, SMALL),
    "recurrent": ("ppo", "jaxrl/TMaze-v0", {}, ON | CORE | {"minibatches": 2}),
    "recurrent_replay": ("dqn", "jaxrl/TMaze-v0", {"length": 1}, SMALL | CORE | {"sequence_length": 2, "burn_in": 1}),
    "hindsight": ("dqn", "jaxrl/BitFlip-v0", {"bits": 3}, SMALL | {"hindsight": 4}),
    "prioritized": ("dqn", POLE, {}, SMALL | {"prioritized": True}),
    "idle_keyword": ("a2c", POLE, {}, ON | {"curiosity_weight": 0.5}),
}
_ON, _OFF = "--hidden 4 --num-envs 2 --horizon 4", "--hidden 4 --capacity 32 --batch-size 4 --warmup 8"
_QUIET = "--no-progress --eval-every 0 --no-tensorboard"
COMMANDS = {
    "preset": f"train dqn {POLE} {_OFF} {_QUIET}",  # Its preset has decay_steps.
    "idle_flag": f"train a2c {POLE} {_ON} --curiosity-weight 0.5 {_QUIET}",
    "sweep": f"sweep sac {PENDULUM} {_OFF} --no-presets --seeds 1 --grid learning-rate=0.01,0.1 --devices 1 {_QUIET}",
    "study": f"tune a2c {POLE} {_ON} --max-episode-steps 5 --trials 2 --seeds 1 --check-seeds 2 --eval-episodes 1",
}


def call(folder):
    """The agent, and the other arguments of `train`."""
    name, env, arguments, keywords = CALLS[folder]
    env = rl.make(env, **arguments)
    return rl.agents.RECIPES[name](env, **keywords), {"env": env, **OPTIONS}


def behavior(run):
    """The greedy actions and, where those say little, the critic's values."""
    obs, policy = observations(run.agent.spaces), run.policy
    found = {"actions": (policy.step(obs, None)[0] if run.agent.actor.recurrent else policy(obs)).tolist()}
    critic = next(network for network, *_ in run.agent.networks if network.name == "critic")
    if run.agent.name == "categorical_sac":
        inputs = np.float32(obs), np.zeros((len(obs), 1), np.float32)
        found["values"] = critic(policy.params, *inputs, state=policy.state | {"first_layers": {}}).mean().tolist()
    elif run.out.name == "pixels":
        found["values"] = critic(policy.params, as_read(run, obs), state=policy.state).tolist()
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, tarfile.open(ARCHIVE, "w:xz") as archive, contextlib.chdir(root):
        expected = {}
        for folder in CALLS:
            agent, arguments = call(folder)
            if folder == "pixels":  # In both places, so that the folder does not record a replaced learner.
                vars(agent)["learner"] = vars(agent.settings.origin.built)["learner"] = Thinned(agent.learner)
            expected[folder] = behavior(rl.train(agent, **arguments, steps=STEPS, out=folder))
        for folder, line in COMMANDS.items():
            assert main([*line.split(), "--steps", str(STEPS), "--out", folder]) == 0
        for folder in ("preset", "idle_flag", "sweep/learning_rate=0.1/seed=0"):
            expected[folder] = behavior(rl.load(folder))
        Path("expected.json").write_text(json.dumps(expected))
        archive.add(root, ".", filter=lambda entry: entry.replace(uname="", gname="", mtime=0, deep=False))
