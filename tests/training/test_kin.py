"""Agents that differ only in floats share their programs, and each still trains with its own values."""

import dataclasses
from unittest import mock

import jax
import numpy as np
import optax
import pytest

import jaxrl as rl
from jaxrl.recipes.effect import tolerating
from jaxrl.training.kin import kin_of, sharing
from tests.training.support import QUIET, SMALL_PPO, SMALL_SAC, Compilations, assert_close

OTHER = {"learning_rate": 0.03, "gamma": 0.5}


@pytest.mark.parametrize(
    ("name", "task", "sizes"),
    [
        ("ppo", "jaxrl/CartPole-v1", SMALL_PPO),
        pytest.param("sac", "Pendulum-v1", SMALL_SAC, marks=pytest.mark.exhaustive),
    ],
)
def test_a_second_agent_compiles_nothing_and_learns_what_it_would_alone(name, task, sizes):
    env, recipe = rl.make(task), rl.agents.RECIPES[name]

    def trained(agent):
        run = rl.train(agent, env, steps=32, **QUIET | {"eval_every": 32, "eval_episodes": 1})
        assert run.policy.agent is agent
        return jax.device_get(run.state.params)

    first = trained(recipe(env, **sizes))
    with Compilations() as compiled:
        second = trained(recipe(env, **sizes, **OTHER))
    assert compiled.names == []

    alone = recipe(env, **sizes, **OTHER)
    assert_close(second, trained(dataclasses.replace(alone, settings={})))
    assert np.abs(first["critic"]["output"]["w"] - second["critic"]["output"]["w"]).max() > 0.01


def test_only_floats_may_differ():
    env = rl.make("jaxrl/Pendulum-v1")
    agent = rl.agents.sac(env, dropout=0.1)
    kin, floats = kin_of(agent)
    assert floats["dropout"] == 0.1
    assert kin_of(rl.agents.sac(env, dropout=0.2, **OTHER))[0] is kin
    for other in (
        rl.agents.sac(env),
        rl.agents.sac(env, dropout=0.1, max_grad_norm=1.0),
        rl.agents.sac(env, dropout=0.1, n_step=2),
        rl.agents.sac("jaxrl/MountainCarContinuous-v0", dropout=0.1),
    ):
        assert kin_of(other)[0] not in (kin, None)


def test_an_agent_with_any_part_of_the_users_has_no_kin():
    env = rl.make("jaxrl/CartPole-v1")

    @rl.recipe(extends=rl.agents.ppo)
    def mine(env, **settings):
        return rl.agents.ppo(env, **settings)

    class Mine(rl.Agent):
        pass

    class OtherEntropy(rl.Entropy):
        pass

    with mock.patch.object(rl, "Entropy", OtherEntropy, create=True):
        patched = rl.agents.ppo(env)
    changed, subclassed = dataclasses.replace(rl.agents.ppo(env), learner=rl.Chain()), Mine(**vars(rl.agents.ppo(env)))
    for agent in (mine(env), changed, subclassed, patched, rl.agents.ppo(env, optimizer=optax.sgd(0.1))):
        assert kin_of(agent) == (None, {})


def test_an_agent_that_is_built_after_a_method_was_patched_has_other_kin(monkeypatch):
    env = rl.make("jaxrl/CartPole-v1")
    before = kin_of(rl.agents.ppo(env))[0]
    monkeypatch.setattr(rl.PPOClip, "per_sample", lambda *args: None)
    assert kin_of(rl.agents.ppo(env))[0] is not before


def test_every_run_of_an_agent_gets_the_same_twin_since_a_teams_programs_go_by_it():
    agent = rl.agents.ppo("jaxrl/CartPole-v1")
    assert sharing(agent) is sharing(agent) is not agent


FAMILIES = dict.fromkeys(["ppo", "categorical_sac", "dqn", "td3", "iql"], pytest.mark.slow)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=FAMILIES.get(x, pytest.mark.exhaustive)) for x in rl.agents.RECIPES]
)
def test_every_float_of_every_recipe_can_be_traced(name):
    recipe = rl.agents.RECIPES[name]
    env = rl.make("jaxrl/CartPole-v1" if name in ("dqn", "pqn", "feudal") else "jaxrl/Pendulum-v1")
    rules, defaults = recipe.settings.rules(), vars(recipe.settings())
    floats = {key: defaults[key] or 0.25 for key, rule in rules.items() if rule.kind is float}
    with tolerating():
        agent = sharing(recipe(env, **floats, **({"curiosity": True} if "curiosity" in rules else {})))
    assert kin_of(agent)[1] == floats
    after, _ = jax.eval_shape(agent.update, *agent.shapes, jax.random.key(0))
    assert after.params == agent.shapes[0].params
