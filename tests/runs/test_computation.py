"""The record of an agent changes when what the agent does changes, and not otherwise."""

import dataclasses
import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.envs.tasks.pendulum import Pendulum
from jaxrl.runs.computation import ACTING, Computation
from jaxrl.runs.description import Description
from jaxrl.runs.resuming import Stored
from tests.training.support import QUIET

SOURCE = """
import argparse, distrax, haiku as hk, jax, optax, jaxrl as rl
SCALE, log = 2.0, []
args = argparse.Namespace(bonus=0.25, steps=100)

class Loss(rl.Objective):
    policy: rl.Network
    weight: float = 1.0

    def per_sample(self, apply, batch, key):
        "The docstring."
        return -apply(self.policy, batch.obs).log_prob(batch.action) * (batch.reward + args.bonus) * self.weight, {}

class Body(hk.Module):
    def __call__(self, x):
        return jax.nn.relu(hk.Linear(4)(x))

def logits(obs):
    log.append(obs)
    return distrax.Categorical(hk.Linear(2)(Body()(obs * SCALE)))

policy = rl.Network("policy", logits)
learner = rl.Minimize(Loss(policy), optax.adam(1e-3))
networks = [(policy, spaces.zero_obs(1))]
agent = rl.Agent(spaces=spaces, networks=networks, actor=rl.actors.Sample(policy), learner=learner)
"""
SPACES = rl.make("jaxrl/CartPole-v1").spaces


HABITS = """
import dataclasses, enum, functools, typing, distrax, haiku as hk, jax, jax.numpy as jnp, optax, jaxrl as rl

@dataclasses.dataclass
class Args:
    slope: float = 0.1
    total: int = 100

class Limits(typing.NamedTuple):
    top: float = 9.0
    hours: int = 5

class Config:
    floor = 0.25

class Mode(enum.Enum):
    SOFT, HARD = 1, 2

args, limits, mode, options, kind = Args(), Limits(), Mode.HARD, {"axis": -1}, "wide"
GAINS, TABLE, teacher = [1.5, 2.5], {"wide": 4.0, "narrow": 6.0}, {"w": jnp.ones(2)}
start = hk.initializers.Orthogonal(1.25)

def leaky(x, given):
    return jax.nn.leaky_relu(x, given.slope)

def scaled(factor):
    return lambda f: functools.wraps(f)(lambda x: factor * f(x))

@scaled(7.0)
def centered(x):
    return x - x.mean(**options)[:, None]

class Head:
    def __init__(self, heat):
        self.heat = heat

    @functools.cached_property
    def cold(self):
        return 1 / self.heat

    def __call__(self, obs):
        hidden = leaky(hk.Linear(2, w_init=start)(obs), args).clip(Config.floor, limits.top)
        if mode is Mode.HARD:
            hidden = centered(hidden) * GAINS[0] * TABLE[kind] * jax.tree.leaves(teacher)[0]
        return distrax.Categorical(hidden * self.cold)

class Loss(rl.Objective):
    critic: rl.Network
    target: rl.Network
    margin = 0.75

    @staticmethod
    def gap(a, b):
        return a - b

    def describe(self):
        return "A loss."

    def per_sample(self, apply, batch, key):
        gap = self.gap(apply(self.critic, batch.obs), apply.frozen(self.target, batch.obs))
        return (jnp.abs(gap) if self.margin else gap), {}

policy, critic = rl.Network("policy", Head(3.0)), rl.Network("critic", lambda obs: hk.Linear(1)(obs)[:, 0])
target, adam = critic.renamed("target"), optax.adam(1e-3)
first, second = rl.Minimize(Loss(critic, target), adam), rl.Minimize(rl.Entropy(policy), adam)
networks = [(policy, spaces.zero_obs(1)), (critic, spaces.zero_obs(1))]
learner = rl.Chain(rl.Polyak(critic, target), first, second)
agent = rl.Agent(spaces=spaces, networks=networks, actor=rl.actors.Sample(policy), learner=learner)
"""


@functools.cache
def computed(old="", new="", source=SOURCE):
    assert old in source
    names = {"spaces": SPACES, "__name__": __name__}
    exec(compile(source.replace(old, new), "script.py", "exec"), names)
    return Computation.of(names["agent"])


def edited(old, new):
    """What a folder says of the edit, and whether that reaches acting."""
    source = SOURCE if old in SOURCE else HABITS
    before, now = computed(source=source), computed(old, new, source)
    return before.change(now, Path()), before.programs[ACTING] != now.programs[ACTING]


@pytest.mark.parametrize(
    ("old", "new", "acts", "message"),
    [
        ("1e-3", "1e-2", False, "optimizers"),
        ("optax.adam", "optax.sgd", False, "optimizers"),
        ("Loss(policy)", "Loss(policy, 2)", False, "learner.objective.weight was 1 and is now 2"),
        ("Loss(policy)", "Loss(policy) + rl.Entropy(policy)", False, "losses"),
        ("bonus=0.25", "bonus=0.5", False, "losses"),
        ("reward + args", "reward - args", False, "losses"),
        ("learner=learner", "learner=learner, horizon=2", False, "horizon was 1 and is now 2"),
        ("2.0, []", "3.0, []", True, "policy"),
        ("nn.relu", "nn.gelu", True, "policy"),
        ("actors.Sample(policy)", "actors.Greedy(policy, choose=lambda x: x.mode())", True, "actor"),
        ("Loss(critic, target)", "Loss(critic, critic)", False, "losses"),
        ("Orthogonal(1.25)", "Orthogonal(2.0)", False, "initializer of policy"),
        ("margin = 0.75", "margin = 0", False, "losses"),
        ("gap(a, b)", "gap(b, a)", False, "losses"),
        ("mode is Mode", "mode is not Mode", True, "policy"),
        ("Args(), Limits()", "Args(0.2), Limits()", True, "policy"),
        ("Head(3.0)", "Head(2.0)", True, "policy"),
        ('"axis": -1', '"axis": -1, "where": jnp.arange(2) > 0', True, "policy"),
        ("[1.5, 2.5]", "[0.5, 2.5]", True, "policy"),
        ("jnp.ones(2)", "jnp.ones(2).at[1].set(2)", True, "policy"),
    ],
)
def test_a_change_is_seen_however_the_script_holds_it(old, new, acts, message):
    change, reaches_acting = edited(old, new)
    assert message in change and reaches_acting == acts


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("steps=100", "steps=200"),
        ("2.0, []", "2, [1]"),
        ("The docstring.", "Another."),
        ("logits", "renamed"),
        ("    log.append(obs)\n", "    # A comment.\n    print(obs)\n"),
        ("total: int = 100", "total: int = 200\n    tag: str = ''"),
        ('"narrow": 6.0', '"narrow": 5.0'),
        ("Entropy(policy), adam)", "Entropy(policy), optax.adam(1e-3))"),
    ],
)
def test_what_does_not_reach_the_computation_is_no_change(old, new):
    assert edited(old, new) == (None, False)


def test_under_other_versions_only_a_changed_float_is_told_and_nothing_is_refused(caplog):
    before = dataclasses.replace(computed(), versions={"jax": "0.1"})
    assert before.change(computed("nn.relu", "nn.gelu"), Path()) is None and not caplog.text
    assert before.change(computed("Loss(policy)", "Loss(policy, 2)"), Path()) is None
    assert "weight was 1 and is now 2" in caplog.text


def checksums():
    """Of the scripts, and of agents with the most wiring, a callback to the host among it."""

    def with_callback(x):
        jax.debug.callback(lambda _: None, x)
        return x

    agents = [
        rl.agents.ppo("jaxrl/Catch-v0", hidden=(4,), recurrent="lstm", curiosity=True, activation=with_callback),
        rl.agents.dqn("jaxrl/BitFlip-v0", hidden=(4,), hindsight=4, prioritized=True),
    ]
    return [x.programs for x in (computed(), computed(source=HABITS), *map(Computation.of, agents))]


@pytest.mark.slow
def test_another_process_gives_the_same_checksums():
    script = f"import json, {__name__} as here; print(json.dumps(here.checksums()))"
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "random"})
    assert json.loads(printed) == checksums()


def test_a_compiled_environment_that_was_built_in_python_is_known_by_what_it_computes(tmp_path):
    def train(steps, **arguments):
        env = rl.make(Pendulum(**arguments))
        return rl.train(rl.agents.a2c(env, hidden=(2,), num_envs=2, horizon=2), env, steps=steps, out=tmp_path, **QUIET)

    train(4)
    with pytest.raises(rl.UsageError, match="its environment computes something else"):
        train(8, g=3.0)
    assert train(8).steps == 8


def test_an_agent_that_is_trained_again_reads_its_variables_again():
    weight, env = [1.0], rl.make("jaxrl/CartPole-v1")

    class Weighted(rl.Objective):
        critic: rl.Network

        def per_sample(self, apply, batch, key):
            return weight[0] + 0 * apply(self.critic, batch.obs), {}

    agent = rl.agents.a2c(env, hidden=(4,), critic_loss=lambda n: Weighted(n.critic))
    for weight[0] in (1.0, 3.0):
        assert rl.train(agent, env, steps=64, **QUIET).metrics[-1]["weighted/loss"] == pytest.approx(weight[0])


def described(env):
    return Description.of(rl.agents.a2c(env := rl.make(env)), env)


def changed(**attributes):
    env = rl.make("jaxrl/Pendulum-v1")
    for name, value in attributes.items():
        setattr(env, name, value)
    return env


def lake(*rows):
    return rl.make("FrozenLake-v1", desc=np.array(rows, dtype="c"))


@pytest.mark.parametrize(
    ("first", "second", "entry"),
    [
        (changed, lambda: changed(g=1.0), "env.attributes.g"),
        (
            lambda: lambda: gym.make("Pendulum-v1", g=9.0),
            lambda: lambda: gym.make("Pendulum-v1", g=1.0),
            "attributes.g",
        ),
        (lambda: lake("SF", "HG"), lambda: lake("SH", "FG"), "env.kwargs"),
    ],
)
def test_environments_of_one_name_are_told_apart(first, second, entry, tmp_path):
    then, now = described(first()), described(second())
    assert described(first()).group == then.group != now.group
    with pytest.raises(rl.UsageError, match=entry):
        then.require_same(now, tmp_path, "")


def test_another_spelling_of_an_argument_is_the_same_run():
    first, second = rl.make("jaxrl/Pendulum-v1", g=5), rl.make("jaxrl/Pendulum-v1", g=5.0, action_repeat=1)
    assert described(first).group == described(second).group


def test_a_sweep_holds_new_seeds_to_the_runs_that_the_call_does_not_name(tmp_path):
    def sweep(seed, gamma=0.9, steps=256):
        build = functools.partial(rl.agents.a2c, "jaxrl/CartPole-v1", hidden=(4,), gamma=gamma)
        return rl.sweep(build, "jaxrl/CartPole-v1", seeds=[seed], steps=steps, out=tmp_path, eval_every=0, **QUIET)

    sweep(0)
    with pytest.raises(rl.UsageError, match=r"gamma=0\.9, but now it is 0\.5"):
        sweep(1, gamma=0.5)
    with pytest.raises(rl.UsageError, match="already has 256 steps"):
        sweep(1, steps=64)


@rl.recipe
def either(env, *, algo="a2c"):
    return getattr(rl.agents, algo)(env, hidden=(4,))


def test_one_choice_of_a_recipe_passes_no_values_on_to_another(tmp_path):
    env = rl.make("jaxrl/CartPole-v1")
    stored, later = Stored(tmp_path, {tmp_path: Description.of(either(env), env)}), either(env, algo="ppo")
    assert stored.agent_as_begun(later).settings == later.settings
