"""Offline agents on data that Minari recorded from one of our policies.

With `OFFLINE_SEEDS=3` and `-s`, it prints each agent's return on three seeds.
"""

import os

import gymnasium
import minari
import numpy as np
import pytest

import jaxrl as rl

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning:minari")]

STEPS, SEEDS = 4000, range(int(os.environ.get("OFFLINE_SEEDS", 1)))
SHARED = {"hidden": (32, 32), "learning_rate": 3e-3, "batch_size": 128, "decay_steps": STEPS}
KEYWORDS = {
    "bc": {},
    "td3_bc": {"gamma": 0.95, "tau": 0.05, "q_weight": 40},
    "iql": {"gamma": 0.95, "tau": 0.05, "temperature": 0.1},
    "offline_awr": {"gamma": 0.95, "temperature": 0.3},
}
ENV = rl.make("jaxrl/Pendulum-v1")


def record(policy, random_shares, name):
    """One episode for each share, which is how often a uniform action replaces the policy's."""
    collector, rng = minari.DataCollector(gymnasium.make("Pendulum-v1")), np.random.default_rng(0)
    for episode, share in enumerate(random_shares):
        obs, ended = collector.reset(seed=episode)[0], False
        while not ended:
            action = rng.uniform(-2, 2, 1).astype(np.float32) if rng.random() < share else policy(obs)
            obs, _, terminated, truncated, _ = collector.step(action)
            ended = terminated or truncated
    dataset = collector.create_dataset(name)
    print(f"\n{name}: mean return {np.mean([episode.rewards.sum() for episode in dataset]):.0f}")
    return dataset


def score(policy):
    return rl.evaluate(policy, "Pendulum-v1", episodes=50).mean_return


def scores(name, data):
    agent = rl.agents.RECIPES[name](ENV, **SHARED, **KEYWORDS[name])
    runs = (rl.train(agent, ENV, data=data, steps=STEPS, seed=seed, progress=False) for seed in SEEDS)
    found = np.array([score(run.policy) for run in runs])
    print(f"\n{name} on {data.id}: {found.round()}")
    return found


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    sizes = {"hidden": (32, 32), "batch_size": 64, "capacity": 12_000, "warmup": 1000, "n_step": 1, "updates": 1}
    agent = rl.agents.sac(ENV, **sizes, learning_rate=3e-3, gamma=0.97, alpha=0.2, tau=0.005, layer_norm=False)
    policy = rl.train(agent, ENV, steps=12_000, progress=False).policy
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINARI_DATASETS_PATH", str(tmp_path_factory.mktemp("minari")))
        yield policy


@pytest.fixture(scope="module")
def mixed(teacher):
    return record(teacher, [0, 0.25, 0.5, 0.75, 1, 1, 1, 1] * 10, "pendulum/mixed-v0")


@pytest.fixture(scope="module")
def cloned(mixed):
    return scores("bc", mixed)


def test_cloning_recovers_the_return_of_the_policy_that_was_recorded(teacher):
    expected = score(teacher)
    print(f"\nteacher: {expected:.0f}")
    assert expected > -200
    assert scores("bc", record(teacher, [0] * 40, "pendulum/expert-v0")) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("name", ["td3_bc", "iql", "offline_awr"])
def test_every_seed_beats_cloning_on_mixed_data(name, mixed, cloned):
    assert scores(name, mixed).min() > cloned.max() + 200


@pytest.mark.parametrize(("name", "expected"), [("bc", 0), ("iql", 1), ("offline_awr", 1)])
def test_a_rare_choice_that_pays_a_step_later_is_found_but_not_cloned(name, expected):
    class Fork(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Discrete(3), gymnasium.spaces.Discrete(2)

    # From state 0, action 0 pays 1 and leads to nothing. Action 1, taken in a third of the episodes, leads to 3.
    greedy = {"obs": [0, 1], "action": [0, 0], "reward": [1, 0], "terminated": [0, 1]}
    patient = {"obs": [0, 2], "action": [1, 0], "reward": [0, 3], "terminated": [0, 1]}
    env = rl.make(Fork, action_mask=False)
    agent = rl.agents.RECIPES[name](env, hidden=(8,), learning_rate=0.01, batch_size=64)
    assert rl.train(agent, env, data=[greedy, greedy, patient], steps=1000, progress=False).policy(0) == expected
