"""An outline changes when what the agent does changes, and not otherwise."""

import json
import os
import subprocess
import sys

import pytest

import jaxrl as rl
from jaxrl.recipes.outline import ACTING, difference, outline

SOURCE = """
import argparse, distrax, haiku as hk, jax, optax, jaxrl as rl
SCALE, log = 2.0, []
args = argparse.Namespace(bonus=0.25, steps=100)

class Loss(rl.Objective):
    policy: rl.Network
    weight: float = 1.0

    def per_sample(self, apply, batch, key):
        "The docstring."
        return -apply(self.policy, batch.obs).log_prob(batch.action) * (batch.reward + args.bonus), {}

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

args, limits, mode, options, kind = Args(), Limits(), Mode.SOFT, {"axis": -1}, "wide"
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
agent.footprint() if USED else None
"""


def outlined(old="", new="", source=SOURCE, used=False):
    assert old in source
    names = {"spaces": SPACES, "__name__": __name__, "USED": used}
    exec(compile(source.replace(old, new), "script.py", "exec"), names)
    return outline(names["agent"])


@pytest.mark.parametrize(
    ("old", "new", "acts", "message"),
    [
        ("1e-3", "1e-2", False, "0.001 and is now "),
        ("optax.adam", "optax.sgd", False, "learner"),
        ("Loss(policy)", "Loss(policy, 2)", False, "learner.objective.weight was 1 and is now 2"),
        ("Loss(policy)", "Loss(policy) + rl.Entropy(policy)", False, "learner.objective was Loss"),
        ("bonus=0.25", "bonus=0.5", False, "args.bonus was 0.25"),
        ("reward + args", "reward - args", False, "the code of learner.objective.per_sample has changed"),
        ("learner=learner", "learner=learner, horizon=2", False, "horizon was 1 and is now 2"),
        ("2.0, []", "3.0, []", True, "SCALE was 2 and is now 3"),
        ("nn.relu", "nn.gelu", True, "Body.__call__ has changed"),
        ("rl.actors.Sample", "rl.actors.Greedy", True, "actor was Sample and is now Greedy"),
    ],
)
def test_a_change_is_named(old, new, acts, message):
    before, now = outlined(), outlined(old, new)
    assert message in difference(before, now)
    assert bool(difference(before, now, ACTING)) == acts


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("steps=100", "steps=200"),
        ("2.0, []", "2, [1]"),
        ("The docstring.", "Another."),
        ("    log.append(obs)\n", "    # A comment.\n\n    log.append(\n        obs\n    )\n"),
    ],
)
def test_what_does_not_reach_the_agent_is_no_change(old, new):
    assert outlined(old, new) == outlined()


@pytest.mark.parametrize(
    ("old", "new", "acts", "message"),
    [
        ("Loss(critic, target)", "Loss(critic, critic)", False, "was the network target and is now the network critic"),
        ("if self.margin", "if not self.margin", False, "per_sample has changed"),
        ("margin = 0.75", "margin = 0", False, "margin was 0.75 and is now 0"),
        ("gap(a, b)", "gap(b, a)", False, "gap has changed"),
        ("def describe(self)", "def default_name(self)", False, "objective"),
        ("mode is Mode", "mode is not Mode", True, "__call__ has changed"),
        ("Args(), Limits()", "Args(0.2), Limits()", True, "args.slope was 0.1 and is now 0.2"),
        ("Limits(), Mode", "Limits(8.0), Mode", True, "limits.top was 9 and is now 8"),
        ("Mode.SOFT,", "Mode.HARD,", True, "mode was Mode.SOFT and is now Mode.HARD"),
        ("floor = 0.25", "floor = 0.5", True, "Config.floor was 0.25"),
        ("Head(3.0)", "Head(2.0)", True, "heat was 3 and is now 2"),
        ("scaled(7.0)", "scaled(2.0)", True, "factor was 7"),
        ('"axis": -1', '"axis": 0', True, "options.axis was -1"),
        ('"wide": 4.0', '"wide": 2.0', True, "TABLE.wide was 4"),
        ("[1.5, 2.5]", "[0.5, 2.5]", True, "GAINS[0] was 1.5"),
        ("jnp.ones(2)", "jnp.zeros(2)", True, "teacher.w was an array"),
        ("Orthogonal(1.25)", "Orthogonal(2.0)", True, "start.scale was 1.25"),
    ],
)
def test_a_change_is_seen_however_the_script_holds_it(old, new, acts, message):
    before, now = outlined(source=HABITS), outlined(old, new, HABITS)
    assert message in difference(before, now)
    assert bool(difference(before, now, ACTING)) == acts


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("total: int = 100", "total: int = 200\n    tag: str = ''"),
        ("hours: int = 5", "hours: int = 6"),
        ('"narrow": 6.0', '"narrow": 5.0'),
        ("hidden", "features"),
        ('"A loss."', '"My loss."'),
        ("Entropy(policy), adam)", "Entropy(policy), optax.adam(1e-3))"),
    ],
)
def test_a_harmless_edit_and_tracing_are_no_change(old, new):
    assert difference(outlined(source=HABITS), outlined(old, new, HABITS, used=old == "hidden")) is None


def test_a_recipe_that_holds_its_group_may_gain_a_keyword():
    def build(spaces, s):
        rl.wiring.uses("std")
        return rl.agents.a2c(spaces, activation=lambda x: x * s.std)

    @rl.recipe
    def before(env, s: rl.wiring.OnPolicy):
        return build(env, s)

    @rl.recipe
    def after(env, s: rl.wiring.OnPolicy, *, extra: int = 1):
        return build(env, s)

    assert difference(outline(before(SPACES)), outline(after(SPACES))) is None
    assert "s.std was 0.6 and is now 2" in difference(outline(before(SPACES)), outline(after(SPACES, std=2)))


def outlines():
    """Of the scripts, and of every recipe on images, where the most is wired."""
    images = rl.make("jaxrl/Catch-v0").spaces
    spaces = {True: images, False: rl.make("jaxrl/Pendulum-v1").spaces}
    built = [recipe(spaces[recipe.takes.includes(images)], hidden=(4,)) for recipe in rl.agents.RECIPES.values()]
    return [outlined(), outlined(source=HABITS), *map(outline, built)]


@pytest.mark.slow
def test_another_process_gives_the_same_outlines():
    script = f"import json, {__name__} as here; print(json.dumps(here.outlines()))"
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "random"})
    assert json.loads(printed) == outlines()


@pytest.mark.parametrize("name", rl.agents.RECIPES)
def test_a_recipe_gives_the_same_outline_each_time_and_after_use(name):
    recipe = rl.agents.RECIPES[name]
    env = "jaxrl/CartPole-v1" if recipe.takes.includes(SPACES) else "jaxrl/Pendulum-v1"
    used = recipe(env, hidden=(4,))
    assert used.footprint()["params"] > 0
    assert outline(used) == outline(recipe(env, hidden=(4,)))
    assert difference(outline(used), outline(recipe(env, hidden=(4,), learning_rate=0.5)))
