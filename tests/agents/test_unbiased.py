"""Every recipe finds the optimum of small tasks that punish a biased objective, or a default that learns another thing.

A task is a row of numbers, so one compiled program trains an agent on many.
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
from tests.agents.costs import suited
from tests.objectives.tables import optimized


class Task(NamedTuple):
    """Take `sure` at once, or pay `fee` and gamble: with probability `chance`, `prize` is paid `delay` steps later.

    A continuous action from -1 to 1 sets the probability of gambling. A prize that is `spread` is paid in parts over
    the delay. One that takes `skill` is whole only for the right second action, and a random one loses it. A `jackpot`
    is paid, whatever is done, at one start in 1,000, which looks different. An `endless` task starts over for ever.
    """

    sure: float
    chance: float = 1.0
    delay: int = 0
    prize: float = 1.0
    fee: float = 0.0
    spread: bool = False
    skill: bool = False
    jackpot: float = 0.0
    endless: bool = False


LUCK = {
    "a rare reward that is worth the gamble": (Task(sure=0.05, chance=0.1), True),
    "a rare reward that is not": (Task(sure=0.2, chance=0.1), False),
    "episodes of unequal length": (Task(sure=0.5, chance=0.7, delay=10), True),
}
PATHS = {
    "a second decision": (Task(sure=0.3, delay=1, skill=True), True),
    "a cost before a prize": (Task(sure=4.0, fee=20.0, delay=3, prize=30.0, spread=True), True),
    "a cost that the prize does not repay": (Task(sure=4.0, fee=20.0, delay=1, prize=18.0), False),
    "a rare jackpot": (Task(sure=0.3, jackpot=2000.0), True),
}
NO_REWARD = Task(sure=0.0, chance=0.5, delay=3, prize=0.0, endless=True)
SPACES = {kind: describe(Box(-1, 1, (4,)), x, 11) for kind, x in {"discrete": Discrete(2), "box": Box(-1, 1)}.items()}

SMALL = {
    "hidden": (16, 16),
    "policy_hidden": (16, 16),
    "recurrent_size": 8,
    "embedding": 4,
    "particles": 8,
    "samples": 8,
    "capacity": 100_000,
}
# To tell chances apart takes far more steps than updates. And with less noise, a deterministic policy tries so narrow a
# range of actions that luck hides the slope of their values.
REPLAY = {"num_envs": 32, "batch_size": 128, "updates": 1, "policy_delay": 1, "noise": 0.5}
PACE = {"learning_rate": 1e-3, "policy_rate_scale": 0.5, "tau": 0.1}
SAC_VARIANTS = ("redq", "droq", "tqc", "crossq")
# These agents stay near the data or pay a high price for entropy, on purpose. Here the return must outweigh that.
EAGER = {
    "iql": {"temperature": 0.03},
    "td3_bc": {"q_weight": 10},
    "sql": {"reward_scale": 100, "ramp_steps": 32_000},  # With 32 environments, the default ramp is 156 updates.
    "rebrac": {"cloning": 0.1},
    "online_rebrac": {"cloning": 0.01},
    "fql": {"cloning": 0.01},
    "online_fql": {"cloning": 0.01, "warmup": 32_000},  # It expects to start from data with a wide range of actions.
    **{name: {"alpha": 0.02} for name in SAC_VARIANTS},
}


def build(name, kind, **changes):
    """The recipe at its defaults, but for the sizes of its networks and the changes that it takes."""
    rules = RECIPES[name].settings.rules()
    with tolerating():  # One table of sizes serves every recipe.
        return RECIPES[name](suited(name, SPACES[kind]), **{k: x for k, x in (SMALL | changes).items() if k in rules})


def hurried(name, kind, **changes):
    rules = RECIPES[name].settings.rules()
    return build(name, kind, **(REPLAY if "capacity" in rules else {}) | (PACE if "tau" in rules else {}) | changes)


def observe(wait, key):
    """The last feature is noise, since a constant input would leave a small network's ReLUs dead."""
    return jnp.stack([wait == 0, wait / 10, wait < 0, jax.random.uniform(key, wait.shape)], -1, dtype=float)


def gambling(action):
    return action if action.ndim == 1 else jnp.clip((action[:, 0] + 1) / 2, 0, 1)


def skill(action):
    return 1 - 2 * action if action.ndim == 1 else 1 - 2 * (jnp.clip(action[:, 0], -1, 1) + 0.5) ** 2


def play(task, wait, obs, action, key):
    """One step. `wait` is the number of steps until a won gamble has paid, 0 at the choice and -1 at the jackpot."""
    choice, luck, draw = jax.random.uniform(key, (3, len(wait)))
    gambles = (wait == 0) & (choice < gambling(action))
    wins = (wait > 0) | (gambles & (luck < task.chance))
    later = jnp.where(wait > 0, wait - 1, wins * task.delay)
    share = jnp.where(task.spread, (wait > 0) / jnp.maximum(task.delay, 1), later == 0)
    prize = task.prize * share * jnp.where(task.skill, skill(action), 1)
    reward = jnp.where(wait < 0, task.jackpot, jnp.where(wins, prize, task.sure * ~gambles) - task.fee * gambles)
    ends = (later == 0) & ~task.endless
    later -= ends & (task.jackpot > 0) & (draw < 1e-3)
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
        extras |= dict.fromkeys(agent.spaces.signals, jnp.zeros(n))
        return (wait, transition.next_obs, agent.reset_carry(carry, transition.ended)), transition.with_extras(**extras)

    def turn(task, carry, key):
        (state, walk), keys = carry, jax.random.split(key, agent.horizon + 1)
        walk, trajectory = jax.lax.scan(functools.partial(step, task, state), walk, keys[1:])
        state, metrics = agent.update(state, trajectory, keys[0])
        start = observe(jnp.zeros(1), key)
        best = agent.act(state.params, state.state, state.step, start, agent.initial_carry(1), key, greedy=True)[0]
        return (state, walk), (gambling(best), metrics)

    @optimized
    def train(task, seed=0):
        wait, (key, turns) = jnp.zeros(n, int), jax.random.split(jax.random.key(seed))
        start = agent.init(key), (wait, observe(wait, key), agent.initial_carry(n))
        _, history = jax.lax.scan(functools.partial(turn, task), start, jax.random.split(turns, updates))
        return jax.tree.map(lambda x: jnp.nanmean(x[-updates // 4 :]), history)

    return train


@functools.cache
def gambler(name, kind):
    agent = hurried(name, kind, **EAGER.get(name, {}))
    return trainer(agent, 200_000 // agent.rollout_steps if "reward_clip" in agent.settings else 2000)


@functools.cache
def pathfinder(name, kind):
    if "reward_clip" in RECIPES[name].settings.rules():
        agent = build(name, kind)
        return trainer(agent, max(200_000 // agent.rollout_steps, 300 * (name == "reinforce")))
    # The variants of sac start from their papers' temperature of 1, which takes far more updates than these to fall.
    changes = {"alpha": 0.05, "updates": 1, "policy_delay": 1} if name in SAC_VARIANTS else {}
    changes |= {"critics": 2} if name == "tqc" else {}  # Its loss costs the square of their number.
    agent = build(name, kind, **changes)
    turns = 6000 if name in ("sac", "categorical_sac", "dqn") else 16_000
    return trainer(agent, agent.settings["warmup"] // agent.rollout_steps + turns)


def cases(names, *, quick=(), slow=()):
    """Each commit tries one recipe for each pair of loss and estimator. The others are left to `.ci/run --all`."""
    tiers = dict.fromkeys(quick, ()) | dict.fromkeys(slow, pytest.mark.slow)
    names = [name for name in names if not RECIPES[name].takes.with_env]  # No gradient passes through a gamble.
    pairs = [(name, kind) for name in names for kind, x in SPACES.items() if RECIPES[name].takes.includes(x)]
    return [pytest.param(*pair, marks=tiers.get(":".join(pair), pytest.mark.exhaustive)) for pair in pairs]


@pytest.mark.parametrize("choice", LUCK)
@pytest.mark.parametrize(
    ("name", "kind"),
    cases(
        (name for name in RECIPES if name not in ("bc", "gail")),  # They read no reward.
        quick=["dqn:discrete", "ppo_kl:discrete"],
        slow=["sac:discrete", "ppo:box", "trpo:discrete", "pqn:discrete", "td3:box", "naf:box", "iql:discrete"],
    ),
)
def test_it_prefers_the_higher_expected_return(name, kind, choice):
    task, worth_it = LUCK[choice]
    # AWR's objective is the mean of exp(advantage), not of the advantage, and by that the gamble always wins.
    gambles = worth_it or name in ("awr", "offline_awr")
    # These regress on the data's continuous actions, which gamble half the time, so they go only part of the way.
    # Even a weight on gambles alone would take offline_awr no further than 2/3.
    cloning = {"awr": 0.4, "td3_bc": 0.42, "rebrac": 0.4, "offline_awr": 0.47}
    margin = 0.1 if kind == "discrete" else cloning.get(name, 0.25)
    assert float(gambler(name, kind)(task)[0]) == pytest.approx(float(gambles), abs=margin)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("name", "kind"),
    cases(
        (
            name
            for name, recipe in RECIPES.items()
            if not recipe.offline and name not in ("gail", "online_rebrac", "online_fql")
        ),
        slow=["sac:box", "categorical_sac:box", "dqn:discrete", "ppo:discrete"],
    ),
)
def test_its_defaults_find_the_better_path(name, kind, path):
    """The recipes for recorded data are left out: their defaults are meant to stay near its actions."""
    task, worth_it = PATHS[path]
    # AWR weighs actions by standardized advantages, so beside a jackpot it only leans the right way.
    margin = 0.48 if name == "awr" and task.jackpot else 0.2
    assert float(pathfinder(name, kind)(task)[0]) == pytest.approx(float(worth_it), abs=margin)


@pytest.mark.slow
def test_ppo_keeps_a_task_solved():
    """Once every action is right, advantages are only the critic's noise."""

    class Match(rl.CompiledEnv):
        observation_space, action_space, time_limit = Box(0, 1, (5,)), Discrete(5), 1

        def reset(self, key):
            cue = jax.random.randint(key, (), 0, 5)
            return cue, jax.nn.one_hot(cue, 5)

        def step(self, cue, action, key):
            return cue, jax.nn.one_hot(cue, 5), 1.0 * (action == cue), True

    run = rl.train(rl.agents.ppo(Match()), Match(), steps=150_000, log_every=1024, eval_every=0, progress=False)
    assert min(report["return"] for report in run.metrics[15:]) > 0.98


@pytest.mark.parametrize(
    ("name", "kind"),
    cases(
        (x for x in RECIPES if "alpha" in RECIPES[x].settings.rules() and x != "gail"),
        quick=["sac:discrete"],
        slow=["sql:box"],
    ),
)
def test_entropy_alone_has_its_discounted_value(name, kind):
    """Two actions and the interval from -1 to 1 both have the entropy log 2, which every step but the first earns."""
    alpha = 0.5 if name == "categorical_sac" else 1.0  # Its last atom is 5.
    agent = hurried(name, kind, alpha=alpha, learn_alpha=False, gamma=0.9, n_step=3, tau=0.2, learning_rate=3e-3)
    (value,) = (x for key, x in trainer(agent, 1000)(NO_REWARD)[1].items() if key.endswith("_td/q"))
    # A minimum over noisy critics, and TQC's truncation, are a little low on purpose. Unpaid windows would give 0.3.
    assert 0.9 < value / (9 * alpha * math.log(2)) < 1.04
