import distrax
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

import jaxrl as rl
from jaxrl.agents.feudal import with_displacement
from jaxrl.core.apply import Apply
from jaxrl.networks.feudal import GOAL, STATE
from tests.agents.abilities import Noise, assert_resumes_and_loads_exactly, experience
from tests.objectives.tables import batch_of, close, floats

VECTOR = Box(0, 2, (2,))
SMALL = {"hidden": (4,), "recurrent_size": 4, "num_envs": 2, "horizon": 6}
FEUDAL = {"goal_steps": 3, "radius": 2, "embedding": 2, "random_goals": 0.3, "hold_steps": 1}


class Mismatch(rl.Objective):
    """How far the unrolled log-probability is from the recorded one, and how far that is from uniform."""

    policy: rl.Network

    def per_sample(self, apply, batch, key):
        log_prob = apply(self.policy, batch.obs).log_prob(batch.action)
        return -log_prob, {"error": abs(log_prob - batch.extra("log_prob")), "spread": abs(log_prob - log_prob[0])}


def recording(actor):
    if hasattr(actor, "record"):
        return actor.replace(record=("log_prob", *actor.record))
    return actor.replace(actor=recording(actor.actor))


@pytest.mark.parametrize(
    "name, env, keywords",
    [
        ("ppo", Noise(VECTOR), {"recurrent": "dilated", "epochs": 1, "minibatches": 1}),
        # Few episodes, so that they fit in one batch and one gradient step.
        ("ppo_kl", Noise(VECTOR, Box(-1, 1, (2,)), ending=0.0), {"recurrent": "lstm", "epochs": 1}),
        ("a2c", Noise(VECTOR), {"recurrent": lambda: hk.GRU(3), "recurrent_size": 64}),
        ("reinforce", Noise(VECTOR), {"recurrent": "lstm", "baseline": False}),
        (
            "feudal",
            Noise(Dict(seen=VECTOR, goal=Discrete(2), action_mask=MultiBinary(3))),
            FEUDAL | {"critic_only": ("goal",)},
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
@pytest.mark.slow
def test_unrolling_reproduces_the_log_probabilities_of_acting(name, env, keywords):
    # Each rollout's first gradient is taken at the params that acted. Large steps make the carry matter.
    loss = {"policy_loss": lambda n: Mismatch(n.policy), "learning_rate": 0.1, "normalize": False}
    agent = rl.agents.RECIPES[name](env, **SMALL | keywords, **loss)
    agent = rl.Agent(**vars(agent) | {"actor": recording(agent.actor)})
    first, trajectories, metrics, last = experience(agent, env, 6)
    ended = trajectories.terminated | trajectories.truncated
    assert trajectories.truncated.any() and ended[:, :-1].any() and not ended[:, -1].all()
    assert metrics["mismatch/error"].max() < 1e-5 < 1e-2 < metrics["mismatch/spread"].max()
    for layer, same in jax.tree.map(np.array_equal, first.params["torso"], last.params["torso"]).items():
        assert set(same.values()) == {layer.endswith("/place")}, layer  # FeUdal's projection of the state is fixed.
    if name == "feudal":
        assert trajectories.action.min() == 1
        assert_goal_windows(trajectories.extras, ended)


def assert_goal_windows(extras, ended):
    """Windows slide across rollouts, hold unit goals, and are empty before an episode's start."""
    goals, ended = extras["goals"].reshape(36, 2, 3, 4), ended.reshape(36, 2)
    close(np.median(np.linalg.norm(goals[:, :, -1], axis=-1)), 1, atol=1e-3)  # Dead units give a few zero goals.
    close(goals[1:, :, :-1], np.where(ended[:-1, :, None, None], 0, goals[:-1, :, 1:]))
    assert 0.1 < extras["random_goal"].mean() < 0.5


def test_the_manager_is_judged_on_random_goals_too_but_only_within_an_episode_and_a_rollout():
    state, flag = floats(np.arange(8) ** 2)[:, None, None], lambda t: np.arange(8)[:, None] == t
    extras = {"goals": np.zeros((8, 1, 3, 1)), "random_goal": flag(4), "terminated": flag(3)}
    steps = batch_of(8, 1, obs={STATE: state}, next_obs={STATE: state + 100}, **extras)
    batch = jax.jit(with_displacement)(steps)
    assert np.flatnonzero(batch.mask).tolist() == [0, 1, 4, 5]
    close(batch.extras["displacement"][batch.mask].ravel(), [104 - 0, 109 - 1, 136 - 16, 149 - 25])


def test_a_rollout_shorter_than_a_goal_is_refused():
    with pytest.raises(rl.UsageError, match="horizon at least goal_steps=10"):
        rl.agents.feudal("jaxrl/TMaze-v0", horizon=5)


@pytest.mark.slow
def test_a_saved_policy_resumes_and_acts_exactly(tmp_path):
    env = rl.make("jaxrl/TMaze-v0", length=3)
    agent = rl.agents.ppo(env, **SMALL, recurrent="lstm", epochs=2, minibatches=2)
    policies = assert_resumes_and_loads_exactly(agent, env, tmp_path)
    start = policies[0].initial_carry()
    steps = [policy.step(floats([0, 1]), policy.step(floats([1, 0]), start)[1]) for policy in policies]
    jax.tree.map(np.testing.assert_array_equal, *steps)
    assert all(np.any(x) for x in jax.tree.leaves(steps[0][1]) if x.dtype == np.float32)
    with pytest.raises(rl.UsageError, match="recurrent"):
        policies[0](floats([1, 0]))


def test_a_random_goal_stays_for_its_steps_and_the_share_is_the_one_asked_for():
    n = 4000
    worker = rl.actors.Sample(rl.Network("policy", lambda obs: distrax.Categorical(obs[GOAL])))
    actor = rl.actors.Managed(worker, window=2, width=2, exploration=0.25, hold=4)
    obs, apply = {STATE: jnp.zeros((n, 2)), GOAL: jnp.zeros((n, 2))}, Apply({"policy": {}}, {}, jax.random.key(0))

    def step(carry, key):
        _, carry, extras = actor.act(apply, 0.0, obs, carry, key, greedy=False)
        return carry, (extras["random_goal"], extras["goals"][:, -1])

    random, goals = jax.lax.scan(step, actor.initial_carry(n), jax.random.split(jax.random.key(1), 24))[1]
    close(random[12:].mean(), 0.25, atol=0.02)
    first = np.asarray(goals[:, random[0]])
    assert (first[:4] == first[0]).all() and (first[4] != first[0]).all()


def test_the_dilated_core_passes_on_one_step_at_full_size():
    core = rl.agents.ppo.settings(recurrent="dilated", recurrent_size=3).core()
    first_step = hk.transform(lambda: (x := core())(jnp.ones((1, 2)), x.initial_state(1)))
    output, state = jax.jit(lambda key: first_step.apply(first_step.init(key), None))(jax.random.key(0))
    close(output, state.cores.hidden[:, 0])
