"""Every pair of views and features gives the batches that a plain Python model does."""

import functools
import itertools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.learners.prefill import filled_replay, prefill

GAMMA, BONUS, STEPS, LENGTH = 0.9, 0.25, 24, 4
FEATURES = {
    "n_step": {"n_step": 3},
    "hindsight": {"hindsight": 4},
    "previous_action": {"previous_action": True},
    "previous_reward": {"previous_reward": True},
    "normalize": {"normalize": True},
    "curiosity": {"curiosity": True, "curiosity_size": 2, "curiosity_weight": BONUS},
    "augment": {"augment": lambda batch, key: batch.replace(obs=batch.obs | {"tag": batch.obs["tag"] + 1})},
    "prioritized": {"prioritized": True},
    "recurrent": {"recurrent": "lstm", "recurrent_size": 2, "sequence_length": LENGTH, "burn_in": 2},
    "data_fraction": {"data_fraction": 0.5},
    "images": {},
    "signals": {},
}
RNG = np.random.default_rng(0)
ENDS = [0, 2, 9, 15, 23]
ACTION, COST, EFFORT = RNG.integers(2, size=STEPS), RNG.uniform(size=STEPS), RNG.uniform(size=STEPS) / 10
ACHIEVED, GOAL = RNG.integers(3, size=STEPS), 1


class Goals(rl.CompiledEnv):
    """Only its spaces and its reward matter, since the steps are recorded."""

    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, images):
        parts = dict.fromkeys(("step", "tag", "achieved_goal", "desired_goal"), gymnasium.spaces.Box(0, 99, (1,)))
        picture = {"picture": gymnasium.spaces.Box(0, 255, (7, 7), np.uint8)} if images else {}
        self.observation_space = gymnasium.spaces.Dict(parts | picture)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all().astype(float)


def recorded(spaces, extras):
    def obs(step, achieved):
        numbers = {"step": step, "tag": 0 * step, "achieved_goal": achieved, "desired_goal": 0 * step + GOAL}
        return spaces.zero_obs(STEPS) | {name: jnp.asarray(x, float)[:, None] for name, x in numbers.items()}

    step, ended = np.arange(STEPS), np.isin(np.arange(STEPS), ENDS)
    now, later, fell = obs(step, np.roll(ACHIEVED, 1)), obs(step + 1, ACHIEVED), step == ENDS[2]
    reward = np.float32([paid(i, GOAL) for i in step])
    return rl.Transition(now, ACTION, reward, later, fell, ended & ~fell, extras)


def paid(step, goal):
    return (ACHIEVED[step] == goal) - EFFORT[step]


def expected(on, first, goal, most):
    """The model: what is read of one step, with its reward before any scale or bonus."""
    end = min(x for x in ENDS if x >= first)
    summed = range(first, min(first + (3 if "n_step" in on else 1), first + most, end + 1))
    opens = first == 0 or first - 1 in ENDS
    row = {
        "reward": sum(GAMMA ** (i - first) * paid(i, goal) for i in summed),
        "next": [summed[-1] + 1],
        "terminated": summed[-1] == ENDS[2],
        "action": ACTION[first],
        "tag": ["augment" in on],
    }
    optional = {
        "n_step": len(summed),
        "signals": sum(GAMMA ** (i - first) * COST[i] for i in summed),
        "prioritized": 1,
        "previous_action": [np.eye(2)[ACTION[first - 1]] * (not opens), np.eye(2)[ACTION[summed[-1]]]],
        "previous_reward": [paid(first - 1, goal) * (not opens), paid(summed[-1], goal)],
    }
    return row | {name: x for name, x in optional.items() if name in on}


def found(on, row):
    both = {name: [row.obs.get(name), row.next_obs.get(name)] for name in ("previous_action", "previous_reward")}
    extras = {"n_step": "steps", "signals": "cost", "prioritized": "weight"}
    optional = both | {feature: row.extras.get(name) for feature, name in extras.items()}
    own = {"next": row.next_obs["step"], "terminated": row.terminated, "action": row.action, "tag": row.obs["tag"]}
    return own | {name: x for name, x in optional.items() if name in on}


def check(on):
    spaces = Goals("images" in on).spaces
    spaces = type(spaces)(
        **{name: getattr(spaces, name) for name in ("obs", "action", "judge")}, signals=("cost",) * ("signals" in on)
    )
    keywords = functools.reduce(dict.__or__, map(FEATURES.get, on), {"normalize": False})
    agent = rl.agents.dqn(spaces, hidden=(2,), num_envs=1, capacity=200, batch_size=4, gamma=GAMMA, **keywords)
    extras = jax.tree.map(lambda x: jnp.zeros((STEPS, *x.shape[2:]), x.dtype), agent.shapes[1].extras)
    data = recorded(spaces, extras | ({"cost": np.float32(COST)} if "signals" in on else {}))

    @jax.jit
    def read(key):
        return filled_replay(agent.learner).sample(prefill(agent.learner, agent.init(key), data, 1), key, 96)

    batch, rewards = jax.device_get(read(jax.random.key(0))), np.array([paid(i, GOAL) for i in range(STEPS)])
    scale = np.abs(rewards).max() if "hindsight" in on else np.hypot(rewards.mean(), rewards.std(ddof=1))
    assert batch.shape == ((LENGTH, 96) if "recurrent" in on else (96,))
    bonuses, goals, real = [], set(), np.asarray(batch.mask)
    for at in zip(*np.nonzero(real), strict=True):
        row, start = batch[at], batch[0, at[1]] if "recurrent" in on else batch[at]
        (step,), (goal,), (first,) = (
            np.int32(x) for x in (row.obs["step"], row.obs["desired_goal"], start.obs["step"])
        )
        assert step == first + (at[0] if "recurrent" in on else 0)
        assert goal in (GOAL, *ACHIEVED[first : min(x for x in ENDS if x >= first) + 1])
        model = expected(on, step, goal, LENGTH - step + first)
        bonuses.append(row.reward - model.pop("reward") / (scale if "normalize" in on else 1))
        for name, x in found(on, row).items():
            np.testing.assert_allclose(x, model[name], atol=1e-5, err_msg=f"{name} of step {step}")
        goals.add(goal)
    assert goals == ({0, 1, 2} if "hindsight" in on else {GOAL})
    assert min(bonuses) > -1e-5 and np.mean(bonuses) == pytest.approx(BONUS * ("curiosity" in on), abs=1e-5)


# Between them, these hold each pair of features.
@pytest.mark.parametrize("left_out", [(), ("recurrent", "hindsight", "data_fraction", "images")], ids=["all", "flat"])
def test_many_at_once(left_out):
    check([name for name in FEATURES if name not in left_out])


@pytest.mark.exhaustive
@pytest.mark.parametrize("on", itertools.combinations(FEATURES, 2), ids="+".join)
def test_each_pair_alone(on):
    check(on)
