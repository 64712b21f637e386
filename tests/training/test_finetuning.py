"""Starting from the weights of another run."""

import dataclasses
import logging
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl as rl
from jaxrl.training import finetuning
from jaxrl.training.freezing import frozen
from tests.agents.abilities import experience
from tests.training.support import Zero, assert_close, assert_identical

ENV = rl.make("jaxrl/CartPole-v1")
SMALL = {"hidden": (4,), "batch_size": 4, "capacity": 64, "num_envs": 2, "warmup": 8, "dueling": False}
QUIET = {"progress": False, "eval_every": 0, "tensorboard": False}
AGENT = rl.agents.dqn(ENV, **SMALL)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return rl.train(AGENT, ENV, steps=40, seed=1, out=tmp_path_factory.mktemp("source"), **QUIET)


def test_a_folder_and_a_run_give_their_networks_and_statistics_and_nothing_else(source):
    for init in (source.out, source):
        state = rl.train(AGENT, ENV, steps=2, init=init, **QUIET).state
        assert_identical(state.params, source.state.params)
        assert state.state["observations"]["obs"].count == 42
        assert (state.step, state.slots["replay"]["ring"].size) == (2, 2)


def test_params_alone_renew_the_target_and_warn_of_the_statistics(source, caplog):
    with caplog.at_level(logging.INFO, "jaxrl"):
        params = rl.train(AGENT, ENV, steps=2, init={"critic": source.policy.params["critic"]}, **QUIET).state.params
    assert_identical(params, dict.fromkeys(("critic", "target"), source.policy.params["critic"]))
    assert "Loaded critic from init" in caplog.text
    assert "no statistics" in caplog.text


def test_a_run_resumes_without_its_origin_and_refuses_another(source, tmp_path):
    origin, out = shutil.copytree(source.out, tmp_path / "origin"), tmp_path / "run"
    whole = rl.train(AGENT, ENV, steps=40, init=origin, **QUIET)
    rl.train(AGENT, ENV, steps=20, init=origin, out=out, **QUIET)
    shutil.rmtree(origin)
    rl.train(AGENT, ENV, steps=40, init=origin, out=out, **QUIET)
    assert_identical(rl.load(out).state, whole.state)
    with pytest.raises(rl.UsageError, match="init="):
        rl.train(AGENT, ENV, steps=60, out=out, **QUIET)
    with pytest.raises(rl.UsageError, match="began without init"):
        rl.train(AGENT, ENV, steps=60, seed=1, init=out, out=source.out, **QUIET)


def test_a_run_that_died_before_its_first_checkpoint_starts_from_them_again(source, tmp_path):
    options = {"steps": 2, "init": source.out, "out": tmp_path} | QUIET | {"eval_every": 2, "eval_episodes": 1}
    rl.train(AGENT, ENV, **options)
    for file in (tmp_path / "checkpoints").iterdir():
        file.unlink()
    assert_identical(rl.train(AGENT, ENV, **options).state.params, source.state.params)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden": (5,)}, r"critic/linear/b has shape \(4,\) in init, and has shape \(5,\) in this agent"),
        ({"dueling": True}, "critic/value/b is absent in init"),
        ({"activation": "tanh"}, "had activation='relu'"),
        ({"normalize": False}, "had normalize=True"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(source, changes, message):
    for init in (source.out, source):
        with pytest.raises(rl.UsageError, match=message):
            rl.train(rl.agents.dqn(ENV, **SMALL | changes), ENV, steps=2, init=init, **QUIET)


@pytest.mark.parametrize(("init", "message"), [({"actor": {}}, "none is one of this agent's"), (3, "got int")])
def test_what_holds_no_weights_is_refused(init, message):
    with pytest.raises(rl.UsageError, match=message):
        rl.train(AGENT, ENV, steps=2, init=init, **QUIET)


@pytest.mark.exhaustive
def test_every_run_of_a_sweep_starts_from_it(source):
    runs = rl.sweep(lambda: AGENT, ENV, steps=2, seeds=2, init=source, devices=1, eval_episodes=1, progress=False)
    for seed in range(2):
        assert_identical(runs[seed].policy.params, source.policy.params)


@pytest.mark.parametrize("name", ["fql", "rebrac"])
def test_an_offline_agent_and_its_online_twin_have_the_same_weights(name):
    agents = (rl.agents.RECIPES[x]("jaxrl/Pendulum-v1", hidden=(4,)) for x in (name, f"online_{name}"))
    offline, online = (jax.tree.map(np.shape, (x.shapes[0].params, x.shapes[0].state)) for x in agents)
    assert offline == online


def test_a_frozen_network_and_the_statistics_stay_and_the_run_loads_and_resumes(source, tmp_path):
    run = rl.train(AGENT, ENV, steps=20, init=source, freeze="critic", out=tmp_path, **QUIET)
    assert_identical(rl.load(tmp_path).state, run.state)
    assert_identical(run.state.params["critic"], source.state.params["critic"])
    assert_identical(run.state.state["observations"], source.state.state["observations"])
    assert run.metrics[-1]["grad_norm/critic"] == 0
    with pytest.raises(rl.UsageError, match="freeze='critic'"):
        rl.train(AGENT, ENV, steps=40, init=source, out=tmp_path, **QUIET)
    with pytest.raises(rl.UsageError, match=r"no network 'actor' to freeze. This agent has critic\."):
        rl.train(AGENT, ENV, steps=40, freeze=["actor"], **QUIET)


@pytest.mark.parametrize("name", ["ppo", "a3c", "trpo"])
def test_the_others_learn_beside_a_frozen_network_whatever_steps_it(name):
    decaying = optax.adamw(0.1, weight_decay=0.5)
    agent = rl.agents.RECIPES[name](ENV, hidden=(4,), num_envs=4, horizon=8, optimizer=decaying, normalize=False)
    agent = frozen(agent, ("policy",))
    first, _, _, last = experience(agent, ENV, 2)
    assert_identical(last.params["policy"], first.params["policy"])
    assert not any(jax.tree.leaves(jax.tree.map(np.array_equal, last.params["critic"], first.params["critic"])))


def test_a_frozen_network_holds_between_the_steps_of_one_update():
    a, b = rl.Scalar("a", 2.0), rl.Scalar("b", 2.0)

    class Product(rl.Objective):
        def per_sample(self, apply, batch, key):
            return jnp.log(apply(a)) * jnp.log(apply(b)) + 0 * batch.reward, {}

    steps = [rl.Minimize(Product(), optax.sgd(0.5), name=name) for name in "xy"]
    agent = rl.Agent(spaces=ENV.spaces, networks=[(a,), (b,)], actor=Zero(ENV.spaces), learner=rl.Chain(*steps))
    params = experience(frozen(agent, ("a",)), ENV, 1)[-1].params
    assert_close(jax.tree.leaves(params), [np.log(2), 0])  # Two steps of half of log(a) each.

    own = dataclasses.replace(agent, learner=steps[0].replace(frozen=["b"]))
    assert_close(jax.tree.leaves(experience(frozen(own, ("a",)), ENV, 1)[-1].params), [np.log(2)] * 2)
    with pytest.raises(rl.UsageError, match="Unknown network to freeze 'c'"):
        dataclasses.replace(agent, learner=steps[0].replace(frozen=["c"])).init(jax.random.key(0))


@pytest.mark.slow
def test_a_sweep_freezes_too(source):
    runs = rl.sweep(lambda: AGENT, ENV, steps=20, seeds=2, devices=1, init=source, freeze=["critic"], progress=False)
    assert_identical([run.policy.params["critic"] for run in runs], [source.state.params["critic"]] * 2)


def test_a_dilated_core_that_pooled_in_another_way_is_refused():
    old, new = ({"recurrent": "dilated", "dilated_pool": pool} for pool in ("mean", "sum"))
    with pytest.raises(rl.UsageError, match="dilated_pool='mean'"):
        finetuning._compare_settings(old, new)
