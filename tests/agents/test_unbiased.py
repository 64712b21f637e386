"""Every recipe finds the optimum of small tasks that punish a biased objective.

Agents keep their defaults, but for keywords that set only size, pace and exploration. A task is a row of numbers, so
one compiled program trains an agent on all of them.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import pytest
from gymnasium.spaces import Box, Discrete

import jaxrl as rl
from jaxrl.agents import RECIPES
from jaxrl.envs.spaces import describe
from jaxrl.recipes.effect import tolerating
from tests.objectives.tables import optimized


class Task(NamedTuple):
    """Take `sure` at once, or gamble: `prize` is paid `delay` steps later with probability `chance`, or else 0 at once.

    A continuous action from -1 to 1 sets the probability of gambling. An `endless` task starts over, and never ends.
    """

    sure: float
    chance: float
    delay: int = 0
    prize: float = 1.0
    endless: bool = False


CHOICES = {
    "a rare reward that is worth the gamble": (Task(sure=0.05, chance=0.1), True),
    "a rare reward that is not": (Task(sure=0.2, chance=0.1), False),
    "episodes of unequal length": (Task(sure=0.5, chance=0.7, delay=10), True),
}
NO_REWARD = Task(sure=0.0, chance=0.5, delay=3, prize=0.0, endless=True)
SPACES = {kind: describe(Box(0, 1, (3,)), x, 11) for kind, x in {"discrete": Discrete(2), "box": Box(-1, 1)}.items()}

SMALL = {
    "hidden": (16, 16),
    "policy_hidden": (16, 16),
    "recurrent_size": 8,
    "embedding": 4,
    "particles": 8,
    "samples": 8,
}
REPLAY = {"num_envs": 32, "capacity": 100_000, "batch_size": 128, "updates": 1, "policy_delay": 1}
PACE = {"learning_rate": 1e-3, "policy_rate_scale": 0.5, "tau": 0.1}
# With less noise, a deterministic policy tries so narrow a range of actions that luck hides the slope of their values.
WIDE = {"noise": 0.5}
QUICK = [("dqn", "discrete"), ("ppo_kl", "discrete"), ("sac", "discrete")]


def build(name, kind, **changes):
    rules = RECIPES[name].settings.rules()
    sizes = SMALL | WIDE | (REPLAY if "capacity" in rules else {}) | (PACE if "tau" in rules else {})
    with tolerating():  # One table of sizes serves every recipe.
        return RECIPES[name](SPACES[kind], **{key: x for key, x in (sizes | changes).items() if key in rules})


def observe(wait, key):
    """The last feature is noise, since a constant input would leave a small network's ReLUs dead."""
    return jnp.stack([wait == 0, wait / 10, jax.random.uniform(key, wait.shape)], -1, dtype=float)


def gambling(action):
    return action if action.ndim == 1 else jnp.clip((action[:, 0] + 1) / 2, 0, 1)


def play(task, wait, obs, action, key):
    """One step. `wait` is the number of steps until a won gamble pays, or 0 at the choice."""
    choice, luck = jax.random.uniform(key, (2, len(wait)))
    gambles = choice < gambling(action)
    wins = (wait > 0) | (gambles & (luck < task.chance))
    later = jnp.where(wait > 0, wait - 1, wins * task.delay)
    reward = jnp.where(wins, task.prize * (later == 0), task.sure * ~gambles)
    ends = (later == 0) & ~task.endless
    next_obs = observe(later, jax.random.fold_in(key, 1))
    return later, rl.Transition(obs, action, reward, next_obs, ends, jnp.zeros_like(ends))


def trainer(agent, updates):
    """`task -> ` the greedy action's probability of gambling and the metrics, averaged over the last quarter."""
    n = agent.num_envs

    def step(task, state, walk, key):
        (wait, obs, carry), (act_key, key) = walk, jax.random.split(key)
        action, carry, extras = agent.act(state.params, state.state, state.step, obs, carry, act_key)
        if isinstance(agent, rl.OfflineAgent):  # Its data is a uniform policy's.
            draw = jax.random.uniform(act_key, action.shape, minval=-1)
            action = draw if action.ndim > 1 else (draw > 0).astype(action.dtype)
        wait, transition = play(task, wait, obs, action, key)
        return (wait, transition.next_obs, agent.reset_carry(carry, transition.ended)), transition.with_extras(**extras)

    def turn(task, carry, key):
        (state, walk), keys = carry, jax.random.split(key, agent.horizon + 1)
        walk, trajectory = jax.lax.scan(functools.partial(step, task, state), walk, keys[1:])
        state, metrics = agent.update(state, trajectory, keys[0])
        start = observe(jnp.zeros(1), key)
        best = agent.act(state.params, state.state, state.step, start, agent.initial_carry(1), key, greedy=True)[0]
        return (state, walk), (gambling(best), metrics)

    @optimized
    def train(task):
        wait, key = jnp.zeros(n, int), jax.random.key(0)
        start = agent.init(key), (wait, observe(wait, key), agent.initial_carry(n))
        _, history = jax.lax.scan(functools.partial(turn, task), start, jax.random.split(jax.random.key(1), updates))
        return jax.tree.map(lambda x: jnp.nanmean(x[-updates // 4 :]), history)

    return train


@functools.cache
def chooser(name, kind):
    agent = build(name, kind)
    return trainer(agent, 200_000 // agent.rollout_steps if "reward_clip" in agent.settings else 2000)


def cases(names):
    pairs = [(name, kind) for name in names for kind, x in SPACES.items() if RECIPES[name].takes.includes(x)]
    return [pytest.param(*pair, marks=[pytest.mark.slow] * (pair not in QUICK)) for pair in pairs]


@pytest.mark.parametrize("choice", CHOICES)
@pytest.mark.parametrize(("name", "kind"), cases(name for name in RECIPES if name != "bc"))  # bc reads no reward.
def test_it_prefers_the_higher_expected_return(name, kind, choice):
    task, worth_it = CHOICES[choice]
    # AWR's objective is the mean of exp(advantage), not of the advantage, and by that the gamble always wins.
    gambles = worth_it or name in ("awr", "offline_awr")
    # A continuous action need only lean the right way: some agents are held near the data, or pay for entropy.
    assert float(chooser(name, kind)(task)[0]) == pytest.approx(float(gambles), abs=0.1 if kind == "discrete" else 0.49)


@pytest.mark.parametrize(("name", "kind"), cases(x for x in RECIPES if "alpha" in RECIPES[x].settings.rules()))
def test_entropy_alone_has_its_discounted_value(name, kind):
    """Two actions and the interval from -1 to 1 both have the entropy log 2, which every step but the first earns."""
    alpha = 0.5 if name == "categorical_sac" else 1.0  # Its last atom is 5.
    agent = build(name, kind, alpha=alpha, learn_alpha=False, gamma=0.9, n_step=3, tau=0.2, learning_rate=3e-3)
    (value,) = (x for key, x in trainer(agent, 1000)(NO_REWARD)[1].items() if key.endswith("_td/q"))
    # A minimum over noisy critics, and TQC's truncation, are a little low on purpose. Unpaid windows would give 0.3.
    assert 0.9 < value / (9 * alpha * math.log(2)) < 1.04
