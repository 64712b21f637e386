"""Agents with `recurrent="min_gru"` and `"attention"`."""

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box

import jaxrl as rl
from benchmarks.returns.memory_tasks import RepeatMarked, RepeatPrevious
from jaxrl.agents import RECIPES
from jaxrl.limits import size_in_bytes
from jaxrl.training import rollouts
from tests.agents.abilities import Noise, assert_resumes_and_loads_exactly, experience
from tests.agents.costs import suited
from tests.agents.test_memory import Mismatch
from tests.training.support import QUIET

CORES, KEY = ("min_gru", "attention"), jax.random.key(0)
VECTOR = Box(-1.0, 1.0, (2,))
ENV, SMALL = Noise(VECTOR), {"hidden": (4,), "recurrent_size": 8, "num_envs": 2}


def attending(span, horizon):
    sizes = {"num_envs": 2, "horizon": horizon, "epochs": 1, "minibatches": 1}
    return rl.agents.ppo(ENV, recurrent=lambda: rl.networks.Attention(64, span=span), **sizes)


def test_no_step_of_a_rollout_or_of_replay_holds_a_cache():
    for agent in (rl.agents.ppo(ENV, recurrent="attention"), rl.agents.dqn(ENV, recurrent="attention")):
        steps = agent.shapes[1]
        assert size_in_bytes(steps.extras["carry"]) == steps.reward.size  # One flag: whether the episode has begun.


@pytest.mark.exhaustive
def test_the_memory_that_a_further_step_takes_does_not_depend_on_the_span():
    def working_bytes(span, horizon):
        agent = attending(span, horizon)

        def turn(loop):
            loop, trajectory = rollouts.collect(agent, ENV, loop)
            return agent.update(loop.train_state, trajectory, loop.key)

        loop = jax.eval_shape(lambda: rollouts.start(agent, ENV, np.uint32(0)))
        return jax.jit(turn).lower(loop).compile().memory_analysis().temp_size_in_bytes

    short, long = ((working_bytes(span, 4096) - working_bytes(span, 2048)) / (2 * 2048) for span in (16, 128))
    assert long < 1.1 * short
    assert long < 0.2 * (128 * 2 * 64 * 4)  # The bytes of one cache.


def test_with_replay_attention_looks_back_as_far_as_the_burn_in():
    agent = rl.agents.dqn(ENV, recurrent="attention", burn_in=5, **SMALL)
    assert jax.eval_shape(lambda: agent.initial_carry(3))["torso"].keys.shape == (3, 4, 5, 2)
    with pytest.raises(rl.UsageError, match="attention looks back burn_in steps"):
        rl.agents.dqn(ENV, recurrent="attention", burn_in=0)


@pytest.mark.exhaustive
@pytest.mark.parametrize("core", ["min_gru", "attention", lambda: rl.networks.Attention(8, span=2)])
def test_learning_reproduces_the_log_probabilities_of_acting(core):
    # Each rollout's one gradient is taken at the params that acted. Large steps make the carry matter.
    loss = {"policy_loss": lambda n: Mismatch(n.policy), "learning_rate": 0.05, "normalize": False}
    agent = rl.agents.ppo(ENV, recurrent=core, hidden=(4,), num_envs=2, horizon=5, epochs=1, minibatches=1, **loss)
    _, trajectories, metrics, _ = experience(agent, ENV, 8)
    assert trajectories.ended[:, :-1].any() and not trajectories.ended[:, -1].all()
    assert metrics["mismatch/error"].max() < 1e-4 < 1e-2 < metrics["mismatch/spread"].max()


@pytest.mark.slow
def test_a_diagnosis_gives_attention_the_cache_of_the_episodes_that_it_plays():
    loss = {"policy_loss": lambda n: Mismatch(n.policy), "learning_rate": 0.05}
    env = rl.make("jaxrl/CartPole-v1")  # Its episodes outlast a rollout, so the diagnosis starts inside them.
    agent = rl.agents.ppo(env, recurrent="attention", **SMALL, horizon=2, epochs=1, minibatches=1, **loss)
    run = rl.train(agent, env, steps=120, **QUIET)
    (diagnosis,) = run.diagnose().values()
    report = diagnosis.terms["mismatch"].per_sample
    assert run.sample(2).extra("carry")["begun"][0].any()
    assert report["error"].max() < 1e-5 < 1e-2 < report["spread"].max()


@pytest.mark.exhaustive
@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize("name", [x for x in RECIPES if "recurrent" in RECIPES[x].settings.rules() and x != "gail"])
def test_every_recipe_that_takes_a_core_takes_these(name, core):
    """`gail` refuses every core."""
    env = next(x for x in (ENV, Noise(VECTOR, VECTOR)) if RECIPES[name].takes.includes(x.spaces))
    agent = RECIPES[name](suited(name, env), recurrent=core)
    before, (after, _) = agent.shapes[0], jax.eval_shape(agent.update, *agent.shapes, KEY)
    assert core in {layer.partition("/")[0] for layer in after.params["torso"]}
    assert [x.shape for x in jax.tree.leaves(after)] == [x.shape for x in jax.tree.leaves(before)]


@pytest.mark.exhaustive
@pytest.mark.parametrize("core", CORES)
def test_a_run_resumes_and_loads_exactly(core, tmp_path):
    agent = rl.agents.ppo(ENV, recurrent=core, **SMALL, horizon=5, epochs=2, minibatches=2)
    assert_resumes_and_loads_exactly(agent, ENV, tmp_path)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "name, core, env, steps",
    [
        ("ppo", "min_gru", RepeatMarked(8), 40_000),
        ("ppo", "attention", RepeatPrevious(32), 40_000),
        ("dqn", "min_gru", RepeatMarked(6), 40_000),
        ("dqn", "attention", RepeatMarked(6), 40_000),
    ],
)
def test_it_recalls_a_card(name, core, env, steps):
    keywords = {"hidden": (32,), "recurrent_size": 32, "capacity": steps, "batch_size": 64} if name == "dqn" else {}
    agent = RECIPES[name](env, recurrent=core, **keywords)
    run = rl.train(agent, env, steps=steps, seed=100, progress=False, eval_every=0)
    assert rl.evaluate(run.policy, env, episodes=100).mean_return > 0.9  # A guess earns -0.5.


@pytest.mark.parametrize("env, shown_at", [(RepeatPrevious(3), range(72)), (RepeatMarked(3), [0])])
def test_the_tasks_pay_for_the_card_of_lag_steps_before(env, shown_at):
    (state, obs), step, seen, rewards = env.reset(KEY), jax.jit(env.step), [], []
    for key in jax.random.split(KEY, env.time_limit):
        seen.append(int(obs))
        state, obs, reward, _ = step(state, seen[-4] % 4 if len(seen) > 3 else 0, key)
        rewards.append(float(reward))
    assert np.flatnonzero(rewards).tolist() == [t + 3 for t in shown_at]
    assert sum(rewards) == pytest.approx(1)
