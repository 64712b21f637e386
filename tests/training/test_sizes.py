"""Whichever keyword makes a run too large, it is refused before anything is allocated or written."""

import jax
import jax.numpy as jnp
import pytest
from gymnasium.spaces import Box, Discrete

import jaxrl as rl
from jaxrl.training import sizes

PENDULUM, POLE = rl.make("jaxrl/Pendulum-v1"), rl.make("jaxrl/CartPole-v1")
SMALL = {"hidden": (8,), "capacity": 4096, "normalize": False}
further = pytest.mark.exhaustive


@pytest.fixture(autouse=True)
def small_device(monkeypatch):
    for module in ("limits", "training.sizes"):
        monkeypatch.setattr(f"jaxrl.{module}.device_memory", lambda: 1e8)


class World(rl.CompiledEnv):
    """A state of 4 MB, of which one number is seen."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, key):
        return jnp.zeros(2**20), jnp.zeros(1)

    def step(self, state, action, key):
        return state, state[:1], 0.0, False


@pytest.mark.parametrize(
    ("recipe", "env", "keywords"),
    [
        ("sql", PENDULUM, {"batch_size": 1024, "samples": 4096}),
        pytest.param("sql", PENDULUM, {"particles": 1024}, marks=further),
        pytest.param("dqn", POLE, {"quantiles": 1024}, marks=further),
        pytest.param("tqc", PENDULUM, {"quantiles": 512}, marks=further),
        pytest.param("dqn", POLE, {"recurrent": "lstm", "burn_in": 2048, "batch_size": 2048}, marks=further),
    ],
)
def test_a_keyword_that_multiplies_activations_is_refused_by_name(recipe, env, keywords, tmp_path):
    agent = getattr(rl.agents, recipe)(env, **SMALL | keywords)
    assert sum(agent.footprint().values()) < 1e7
    with pytest.raises(rl.UsageError, match=f"(activations|one layer).*Lower one of .*{[*keywords][-1]}"):
        rl.train(agent, env, steps=1, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_acting_counts_as_well_as_learning():
    agent = rl.agents.dqn(POLE, **SMALL | {"hidden": (8192,), "batch_size": 1, "num_envs": 4096})
    with pytest.raises(rl.UsageError, match="one layer"):
        rl.train(agent, POLE, steps=1)


def test_a_compiled_environments_copies_count():
    env = rl.make(World)
    with pytest.raises(rl.UsageError, match=r"134 MB for the environments.*num_envs"):
        rl.train(rl.agents.a2c(env, hidden=(2,), normalize=False, num_envs=32, horizon=1), env, steps=1)


@pytest.mark.parametrize(("options", "remedy"), [({"wave": 16}, "Lower wave"), ({"evolve": True}, "fewer seeds")])
def test_runs_that_must_train_at_once_must_fit_at_once(options, remedy, tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "activations", lambda agent: 0)
    env = rl.make(World)

    def build(rate):
        return rl.agents.a2c(env, hidden=(2,), normalize=False, num_envs=1, horizon=1, learning_rate=rate)

    with pytest.raises(rl.UsageError, match=f"16 runs .* room for 10.*{remedy}"):
        rl.sweep(build, env, steps=1, seeds=8, grid={"rate": [0.1, 0.2]}, out=tmp_path / "sweep", **options)
    assert not (tmp_path / "sweep").exists()


def test_a_large_replay_costs_no_compilation(monkeypatch):
    monkeypatch.setattr(sizes, "activations", lambda agent: pytest.fail("It was compiled."))
    agent = rl.agents.dqn(POLE, **SMALL | {"capacity": 800_000})
    assert sum(agent.footprint().values()) > 3e7
    sizes.require_room_to_train(agent, POLE, 1)
    assert sizes.runs_that_fit(agent, POLE, 1, jax.devices()) == 1
