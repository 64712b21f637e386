"""An outline changes when what the agent does changes, and not otherwise."""

import textwrap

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


def outlined(old="", new=""):
    assert old in SOURCE
    names = {"spaces": SPACES, "__name__": __name__}
    exec(compile(textwrap.dedent(SOURCE).replace(old, new), "script.py", "exec"), names)
    return outline(names["agent"])


@pytest.mark.parametrize(
    ("old", "new", "acts", "message"),
    [
        ("1e-3", "1e-2", False, "0.001 and is now "),
        ("optax.adam", "optax.sgd", False, "learner"),
        ("Loss(policy)", "Loss(policy, 2)", False, "learner.objective.weight was 1 and is now 2"),
        ("Loss(policy)", "Loss(policy) + rl.Entropy(policy)", False, "learner.objective was Loss"),
        ("bonus=0.25", "bonus=0.5", False, "args.bonus was 0.25"),
        ("reward + args", "reward - args", False, "per_sample.code"),
        ("learner=learner", "learner=learner, horizon=2", False, "horizon was 1 and is now 2"),
        ("2.0, []", "3.0, []", True, "SCALE was 2 and is now 3"),
        ("nn.relu", "nn.gelu", True, "__call__.code"),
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


@pytest.mark.parametrize("name", rl.agents.RECIPES)
def test_a_recipe_gives_the_same_outline_each_time_and_after_use(name):
    recipe = rl.agents.RECIPES[name]
    env = "jaxrl/CartPole-v1" if recipe.takes.includes(SPACES) else "jaxrl/Pendulum-v1"
    used = recipe(env, hidden=(4,))
    assert used.footprint()["params"] > 0
    assert outline(used) == outline(recipe(env, hidden=(4,)))
    assert difference(outline(used), outline(recipe(env, hidden=(4,), learning_rate=0.5)))
