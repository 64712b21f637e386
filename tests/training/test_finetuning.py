"""Starting from the weights of another run."""

import dataclasses
import logging
import shutil

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import jaxrl as rl
from jaxrl.envs.spaces import describe
from jaxrl.evaluation.policy import Policy
from jaxrl.training import finetuning, rollouts
from jaxrl.training.freezing import frozen, held
from tests.agents.abilities import experience
from tests.training.support import Zero, assert_close, assert_identical

ENV = rl.make("jaxrl/CartPole-v1")
UNIT = Box(-1, 1, (1,))
OWN = {"batch_size": 4, "capacity": 64, "num_envs": 2, "warmup": 8}
SMALL = OWN | {"hidden": (4,), "dueling": False}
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
    with pytest.raises(rl.UsageError, match=r"began without keywords\.init"):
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


def untrained(agent):
    """A run with random weights and statistics, made without compiling."""
    rng, shapes = np.random.default_rng(0), agent.shapes[0]
    params = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(x.dtype), shapes.params)
    state = jax.tree.map(lambda x: rng.uniform(2, 3, x.shape).astype(x.dtype), shapes.state)
    return rl.Run(Policy(agent, params, state, np.zeros(())), 0, [], [], None, lambda: None)


def built(name="a2c", obs=UNIT, action=UNIT, **keywords):
    return rl.agents.RECIPES[name](describe(obs, action), hidden=(4,), **keywords)


GOALS = {"name": "td3", "obs": Dict(achieved_goal=UNIT, desired_goal=UNIT)}
RAW = {"normalize": False}


@pytest.mark.parametrize(
    ("before", "changes", "message"),
    [
        ({}, {"action": Box(-10, 10, (1,))}, "other actions .* from -1.0 to 1.0, but .* from -10.0 to 10.0"),
        ({"name": "bc"}, {"name": "iql"}, "'policy' would give other outputs .* was bc, and is iql"),
        ({"action": Discrete(3)}, {"action": Discrete(3, start=1)}, "other actions .* starting at 1"),
        (RAW | {"obs": Discrete(3)}, {"obs": Discrete(3, start=1)}, "other actions .* starting at 1"),
        (RAW | {"obs": Dict(a=UNIT, b=UNIT)}, {"obs": Dict(b=UNIT, c=UNIT)}, r"expects observation\['a'\]"),
        (RAW | {"obs": Box(0, 255, (3,), np.uint8)}, {"obs": Box(0, 1, (3,), np.uint8)}, "other outputs"),
        (GOALS | {"hindsight": 4}, {"hindsight": 0}, "other outputs .* had hindsight=4"),
        ({"recurrent": "lstm", "recurrent_size": 4}, {"action": Box(0, 1, (1,))}, "other actions"),
        (
            {"critic": lambda obs: hk.Linear(1)(obs)[:, 0]},
            {"critic": lambda obs: -hk.Linear(1)(obs)[:, 0]},
            "'critic' would give other outputs",
        ),
    ],
)
def test_weights_that_would_mean_something_else_are_refused(before, changes, message):
    with pytest.raises(rl.UsageError, match=message):
        finetuning.read(untrained(built(**before)), [built(**before | changes)])


@pytest.mark.parametrize(
    ("before", "changes"),
    [
        ({"name": "ppo"}, {"name": "a2c", "std": 0.2, "gamma": 0.5, "obs": Box(-5, 5, (1,))}),
        ({"name": "rebrac"}, {"name": "online_rebrac", "precision": "bfloat16"}),
        ({"name": "bc", "activation": "tanh"}, {"name": "ppo"}),
    ],
)
def test_another_agent_that_takes_the_weights_acts_as_they_did(before, changes):
    run, agent = untrained(built(**before)), built(**before | changes)
    params, state = finetuning.read(run, [agent])[agent]
    obs = np.linspace(-1, 1, 9, dtype=np.float32)[:, None]
    np.testing.assert_allclose(Policy(agent, params, state, 0)(obs), run.policy(obs), atol=0.02)


def test_a_folder_whose_agent_cannot_be_built_again_fits_only_an_agent_that_acts_as_it_did(tmp_path):
    def own(sign=1, **keywords):
        return rl.agents.dqn(ENV, critic=lambda obs: sign * hk.Linear(2)(obs), **OWN | keywords)

    agent, flipped = own(learning_rate=0.1), own(-1)
    run = rl.train(own(), ENV, steps=2, out=tmp_path, **QUIET)
    assert_identical(finetuning.read(tmp_path, [agent])[agent].params, run.policy.params)
    with pytest.raises(rl.UsageError, match=r"init=rl\.load"):
        finetuning.read(tmp_path, [flipped])
    shifted = dataclasses.replace(agent, spaces=describe(ENV.observation_space, Discrete(2, start=5)))
    with pytest.raises(rl.UsageError, match="starting at 5"):
        finetuning.read(tmp_path, [shifted])


def test_a_frozen_policy_from_a_dict_needs_its_statistics(source):
    params, state = source.policy.params, source.policy.state
    with pytest.raises(rl.UsageError, match="has no statistics"):
        rl.train(AGENT, ENV, steps=20, init=params, freeze="critic", **QUIET)
    run = rl.train(
        AGENT, ENV, steps=20, init=params | {"observations": state["observations"]}, freeze="critic", **QUIET
    )
    assert_identical(run.policy.state["observations"], state["observations"])


@pytest.mark.parametrize("name", ["dqn", "td3"])
def test_a_loaded_policy_skips_the_random_actions_of_a_warmup_and_a_fresh_one_does_not(name):
    agent = built(name, **({"noise": 0.0} if name == "td3" else {"action": Discrete(9), "exploration": 0.0}))
    run, obs, key = untrained(agent), np.zeros((16, 1), np.float32), jax.random.key(0)

    def is_greedy(init):
        used = frozen(agent, held((), agent, init))
        given = run.policy.params, run.policy.state, 0, obs, used.initial_carry(16), key
        explored, best = jax.jit(lambda: [used.act(*given, greedy=x)[0] for x in (False, True)])()
        return np.allclose(explored, best, atol=1e-6)

    assert is_greedy(run) and not is_greedy(None)
    assert is_greedy({"critic": run.policy.params["critic"]}) == (name == "dqn")


@pytest.mark.parametrize(("name", "scale"), [("a2c", "returns"), ("categorical_sac", "peak_return")])
def test_the_scale_of_rewards_is_measured_again(name, scale):
    agent = built(name, **({} if name == "a2c" else {"capacity": 8, "policy_hidden": (4,)}))
    weights = finetuning.read(untrained(agent), [agent])[agent]
    state = jax.jit(lambda: finetuning.load_weights(agent, rollouts.start(agent, None, 0), weights).train_state.state)()
    assert not np.any(jax.tree.leaves(state[scale]))
    assert_identical(state["observations"], weights.state["observations"])


def test_the_label_of_a_folder_is_that_of_its_latest_weights(source, tmp_path):
    assert finetuning.label(tmp_path / "run") is None
    out = shutil.copytree(source.out, tmp_path / "run")
    assert finetuning.label(out) == finetuning.label(source) == finetuning.label(source.policy.params)
    further = rl.train(AGENT, ENV, steps=60, seed=1, out=out, **QUIET)
    assert finetuning.label(out) == finetuning.label(further) != finetuning.label(source)
