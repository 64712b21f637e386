"""What keeps training fast, checked by counting instead of timing."""

import os
import re

import haiku as hk
import jax
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.cpu.work import is_small
from jaxrl.training import rollouts
from tests.training.support import QUIET, SMALL_PPO, SMALL_SAC, jitted_chunk

# The suite turns these emitters off to compile faster, and without them a scatter copies its operand.
AS_USERS_GET_IT = {"xla_cpu_use_fusion_emitters": True} if "use_fusion_emitters" in os.environ["XLA_FLAGS"] else {}


def compiled_chunk(name, task, **keywords):
    env = rl.make(f"jaxrl/{task}")
    agent = getattr(rl.agents, name)(env, **keywords)
    state = jax.eval_shape(lambda: (rollouts.start(agent, env, 0), rollouts.empty_monitor(agent)))
    return agent, jitted_chunk(agent, env).lower(*state, np.int32(1)).compile(AS_USERS_GET_IT)


def matmul_flops(compiled):
    """Of the optimized program, with each loop's body counted once."""
    text = compiled.as_text()
    shapes = dict(re.findall(r"(%[\w.-]+) = f32\[([\d,]+)\]", text))
    total = 0
    for output, left, axes in re.findall(r"\[([\d,]+)\]\S* dot\((%[\w.-]+),.*?lhs_contracting_dims={([\d,]+)}", text):
        contracted = np.array(shapes[left].split(","), int)[np.array(axes.split(","), int)]
        total += 2 * np.array(output.split(","), int).prod() * contracted.prod()
    return total


def test_sac_multiplies_no_more_than_its_equations_need():
    sizes = {"hidden": (256, 256), "batch_size": 128, "capacity": 1000, "updates": 1}
    _, compiled = compiled_chunk("sac", "Pendulum-v1", **sizes)
    # The critics' loss: the policy, two targets, and two critics that train, at three passes each.
    # The policy's loss: the policy, which trains, and two critics that only carry a gradient.
    passes = (1 + 2 + 2 * 3) + (3 + 2 * 2)
    assert 1 <= matmul_flops(compiled) / (passes * 2 * 128 * 256 * 256) < 1.03


def test_ppo_runs_each_network_once_for_all_its_terms():
    sizes = {"hidden": (256, 256), "num_envs": 4, "horizon": 32, "minibatches": 2, "entropy": 0.01}
    _, compiled = compiled_chunk("ppo", "CartPole-v1", **sizes)
    rows = 4 + 2 * 128 + 2 * 3 * 64  # One step of acting, the values before and after each step, and one minibatch.
    assert 1 <= matmul_flops(compiled) / (rows * 2 * 256 * 256) < 1.03


def test_svgd_sends_gradients_through_the_moving_particles_only():
    _, compiled = compiled_chunk("sql", "MultiGoal-v0", hidden=(256, 256), batch_size=8, capacity=1000)
    critic, sampler = 8 * (16 + 3), 8 * (8 * 3 + 8 + 8 * 2)
    assert 1 <= matmul_flops(compiled) / ((1 + critic + sampler) * 2 * 256 * 256) < 1.03


@pytest.mark.parametrize("keywords", [{}, {"prioritized": True, "n_step": 3, "updates": 2}], ids=["plain", "full"])
@pytest.mark.slow
def test_the_buffer_is_donated_and_never_copied(keywords):
    agent, compiled = compiled_chunk("sac", "Pendulum-v1", **SMALL_SAC | {"capacity": 77_777} | keywords)
    assert not re.findall(r"\[(?:77777|262144)\S* copy\(", compiled.as_text())
    assert compiled.memory_analysis().temp_size_in_bytes < 77_777
    assert compiled.memory_analysis().alias_size_in_bytes >= agent.footprint()["replay"]


@pytest.mark.parametrize(
    ("name", "keywords", "small"),
    [
        ("ppo", {"num_envs": 16, "horizon": 128, "epochs": 4, "minibatches": 4}, True),
        ("ppo", {"num_envs": 128, "horizon": 128, "epochs": 4, "minibatches": 4}, False),
        ("sac", {"hidden": (64, 64), "batch_size": 100}, True),
        ("sac", {"hidden": (256, 256), "batch_size": 256}, False),
    ],
)
def test_one_thread_is_chosen_by_most_of_the_work(name, keywords, small):
    env = rl.make("jaxrl/Pendulum-v1")
    agent = rl.agents.RECIPES[name](env, **keywords)
    state = jax.eval_shape(lambda: (rollouts.start(agent, env, 0), rollouts.empty_monitor(agent)))
    assert is_small(jitted_chunk(agent, env).trace(*state, np.int32(1)).jaxpr) == small


@pytest.mark.parametrize("env_id", ["jaxrl/CartPole-v1", "CartPole-v1"])
@pytest.mark.slow
def test_a_network_is_traced_a_few_times_whatever_the_number_of_updates(env_id):
    traces = []

    def critic(obs):
        traces.append(obs.shape)
        return hk.Linear(1)(obs)[:, 0]

    env = rl.make(env_id)
    agent = rl.agents.ppo(env, critic=critic, **SMALL_PPO | {"epochs": 5})
    rl.train(agent, env, steps=96, **QUIET)
    once = len(traces)
    assert once <= 7  # Its init, what the loss trains, the values before and after a step, and the loss.
    rl.train(agent, env, steps=320, seed=1, **QUIET)  # Each call traces anew, in case a variable has changed.
    assert len(traces) == 2 * once
