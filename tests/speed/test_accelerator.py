"""What an accelerator is given in place of the CPU's loops computes the same. Both run on the default device."""

import logging
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.cli.train import sized
from jaxrl.cpu import platform
from jaxrl.ops.histograms import project
from jaxrl.ops.kernels import RBF
from jaxrl.ops.moments import running_returns
from jaxrl.training import sizes
from tests.training.support import QUIET, SMALL_PPO, SMALL_SAC, assert_close


@pytest.fixture
def both(monkeypatch):
    def results(function):
        for is_cpu in (True, False):
            monkeypatch.setattr(platform, "on_cpu", lambda is_cpu=is_cpu: is_cpu)
            yield function()

    return results


@pytest.mark.parametrize("length", [1, 2, 13])
def test_advantages_and_running_returns_with_a_nan_that_stays_in_its_episode(length, both):
    rng = np.random.default_rng(0)
    reward, value, next_value = rng.standard_normal((3, length, 5), np.float32)
    terminated, truncated = rng.random((2, length, 5)) < 0.15
    reward[length // 2, 0], truncated[:, 0] = np.nan, True

    def recurrences():
        advantage = rl.ops.gae(reward, value, next_value, terminated, truncated, gamma=0.9, lam=0.8)
        return advantage, *running_returns(jnp.asarray(reward), terminated | truncated, jnp.arange(5.0), 0.9)

    for looped, joined in zip(*both(lambda: jax.jit(lambda: recurrences())()), strict=True):
        np.testing.assert_allclose(joined, looped, atol=1e-5)
        assert np.isnan(joined).sum() <= 1


def test_the_categorical_projection(both):
    values, probs = np.random.default_rng(0).random((2, 4, 9), np.float32)
    values, atoms = np.round(12 * values - 6) / 2, np.linspace(-2, 2, 5)  # On atoms, between them and beyond them.
    np.testing.assert_allclose(*both(lambda: jax.jit(lambda: project(values, probs, atoms))()), atol=1e-6)


def test_the_median_bandwidth(both):
    fixed, updated = np.random.default_rng(0).standard_normal((2, 8, 3), np.float32)
    counted, by_sorting = both(lambda: RBF().adapt(fixed, updated).bandwidth)
    assert counted == by_sorting


@pytest.mark.parametrize(("name", "keywords"), [("td3", SMALL_SAC | {"policy_delay": 3}), ("ppo", SMALL_PPO)])
@pytest.mark.slow
def test_a_run_with_its_warm_up_and_its_skipped_turns(name, keywords, both):
    def run():
        env = rl.make("jaxrl/Pendulum-v1")
        run = rl.train(rl.agents.RECIPES[name](env, **keywords), env, steps=64, log_every=4, **QUIET)
        return run.state.params, [{k: x for k, x in row.items() if k != "steps_per_second"} for row in run.metrics]

    assert_close(*both(run), 1e-3)


def test_bfloat16_is_refused_on_an_old_gpu(monkeypatch):
    monkeypatch.setattr(platform, "on_cpu", lambda: False)
    card = types.SimpleNamespace(device_kind="Tesla T4", compute_capability="7.5")
    monkeypatch.setattr(jax, "local_devices", lambda: [card])
    with pytest.raises(rl.UsageError, match="Tesla T4 has no bfloat16"):
        platform.bfloat16_matmuls()
    card.compute_capability = "10.0"
    with platform.bfloat16_matmuls():
        assert jax.config.jax_default_matmul_precision == "BF16_BF16_F32"


def test_the_switch_gives_sizes_that_flags_override_and_is_suggested_only_where_it_helps(monkeypatch, caplog):
    compiled, hosted, ppo = rl.make("jaxrl/CartPole-v1"), rl.make("CartPole-v1"), rl.agents.ppo
    given = sized(ppo, compiled, {"horizon": 8}, accelerator=True)
    assert (given["num_envs"], given["horizon"]) == (2048, 8)
    with pytest.raises(rl.UsageError, match="trpo has no sizes"):
        sized(rl.agents.trpo, compiled, {}, accelerator=True)
    caplog.set_level(logging.INFO, "jaxrl")
    for is_cpu, env, keywords in [(True, compiled, {}), (False, hosted, {}), (False, compiled, {"num_envs": 9})]:
        monkeypatch.setattr(platform, "on_cpu", lambda is_cpu=is_cpu: is_cpu)
        assert sized(ppo, env, keywords, accelerator=None) == keywords
    assert not caplog.text
    assert sized(ppo, compiled, {}, accelerator=None) == {}
    assert "--accelerator" in caplog.text


def test_activations_count_toward_the_guard_and_toward_a_wave(monkeypatch):
    deep = {"hidden": (8,) * 6, "batch_size": 50_000, "capacity": 10, "normalize": False, "double": False}
    env = rl.make("jaxrl/CartPole-v1")
    agent, layer = rl.agents.dqn(env, **deep), 50_000 * 8 * 4
    monkeypatch.setattr(sizes, "device_memory", lambda: 40 * layer)
    assert sum(agent.footprint().values()) < layer / 50
    assert 1 <= sizes.runs_that_fit(agent, env, 100, [types.SimpleNamespace(platform="gpu")]) <= 7
    sizes.require_room_to_train(agent, env, 1)
    monkeypatch.setattr("jaxrl.limits.device_memory", lambda: 4 * layer)
    with pytest.raises(rl.UsageError, match="for activations"):
        sizes.require_room_to_train(agent, env, 1)
