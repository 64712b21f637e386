"""Shifts, mixes and the successors in a ring, against plain models."""

import dataclasses

import distrax
import gymnasium
import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl as rl
from jaxrl.envs.spaces import describe
from jaxrl.training.checks import _require_signals_summed
from tests.training.support import QUIET, SMALL_PPO, SMALL_SAC

KEY, EMPTY = jax.random.key(0), rl.TrainState({})


def steps(obs, reward=0.0, **extras):
    obs = jnp.asarray(obs, float)
    no = jnp.zeros(obs.shape, bool)
    return rl.Transition(obs, obs, obs * 0 + reward, obs + 1, no, no, extras)


@pytest.mark.parametrize(("shape", "batch"), [((8, 9, 2), (64,)), ((2, 8, 9), (3, 64))])
def test_a_shift_is_a_crop_of_the_padded_image_and_the_same_along_a_window(shape, batch):
    parts = {"image": gymnasium.spaces.Box(0, 255, shape, np.uint8), "speed": gymnasium.spaces.Box(0, 1, (2,))}
    spaces, image = describe(gymnasium.spaces.Dict(parts), gymnasium.spaces.Discrete(2)), np.arange(144).reshape(shape)
    obs = {"image": np.broadcast_to(np.uint8(image), batch + shape), "speed": np.ones((*batch, 2))}
    view = rl.views.RandomShift(spaces, pad=1)
    _, moved, _ = jax.jit(view.read)(EMPTY, steps(np.zeros(batch)).replace(obs=obs, next_obs=obs), KEY)
    axes = (0, 1) if shape[0] == 8 else (1, 2)
    padded = np.moveaxis(
        np.pad(image, [(axis in axes,) * 2 for axis in range(3)] * np.ones(1, int), "edge"), axes, (0, 1)
    )
    crops = {
        np.moveaxis(padded[y : y + 8, x : x + 9], (0, 1), axes).astype(np.uint8).tobytes() for y, x in np.ndindex(3, 3)
    }
    images = np.asarray(moved.obs["image"]).reshape(-1, 64, *shape)
    assert {x.tobytes() for x in images[0]} == crops and (images == images[0]).all()
    assert (moved.obs["image"] != moved.next_obs["image"]).any() and (moved.obs["speed"] == 1).all()


@pytest.mark.parametrize("length", [1, 4])
def test_a_ring_that_wraps_sums_only_steps_that_followed_each_other(length):
    rng = np.random.default_rng(length)
    count = np.arange(40.0)[:, None] + [0, 100, 200]
    count[25:, 2] += 7  # As after a restart.
    path = steps(count, count, mask=rng.random(count.shape) < 0.8).replace(truncated=rng.random(count.shape) < 0.15)
    replay = rl.Replay(rl.Chain(), views=[rl.views.RewardSum(3, gamma=0.5)], capacity=50, batch_size=1)
    state, store = replay.init(EMPTY, path[:length]), jax.jit(replay.stored)
    for start in range(0, 40, length):
        state = store(state, path[start : start + length])
    real, ended = set(count[path.mask]), set(count[path.truncated])
    batch = jax.device_get(jax.jit(lambda: replay.sample(state, KEY, 1000))())
    assert set(batch.obs) == set(count[path.mask][-50:])
    for first, reward, next_obs, n in zip(batch.obs, batch.reward, batch.next_obs, batch.extras["steps"], strict=True):
        summed = [first]
        while len(summed) < 3 and summed[-1] not in ended and summed[-1] + 1 in real:
            summed.append(summed[-1] + 1)
        assert (n, next_obs, reward) == (len(summed), summed[-1] + 1, sum(x / 2**i for i, x in enumerate(summed)))


def test_rows_that_are_sums_already_are_not_summed_again():
    replay = rl.Replay(rl.Chain(), span=3, capacity=8, batch_size=1)
    path = steps(np.arange(4.0)[:, None], 1.0, steps=jnp.full((4, 1), 3))
    batch = replay.sample(replay.stored(replay.init(EMPTY, path), path), KEY, 16)
    assert (batch.reward == 1).all() and (batch.extra("steps") == 3).all()


class Keep(rl.Learner):
    """Keeps its latest batch, whose rewards it reports as errors."""

    def init(self, train_state, batch):
        return train_state.with_new_slot("kept", batch)

    def update(self, train_state, batch, key):
        return train_state.with_slot("kept", batch), rl.Aux({}, {"td_error": batch.reward})


def paying(reward):
    return lambda apply, batch, key: batch.replace(reward=jnp.full(batch.shape, reward))


@pytest.mark.parametrize("in_replay", [True, False])
def test_a_mix_has_each_sources_share_and_leaves_the_priorities_of_replaced_rows(in_replay):
    second = rl.Replay(rl.Chain(), capacity=8, batch_size=1, name="second")
    mixes = [rl.views.Mix(second, share=0.5), rl.views.Mix(paying(9.0), share=0.25)]
    inner = {"learner": Keep(), "views": mixes} if in_replay else {"learner": rl.Viewed(mixes, Keep())}
    replay = rl.Replay(**inner, capacity=8, batch_size=4000, prioritized=True, priority_exponent=1.0)
    learner, batch = rl.Chain(rl.Viewed(paying(5.0), second), replay), steps(np.arange(8), 2.0)
    state, _ = jax.jit(learner.update)(learner.init(EMPTY, batch), batch, KEY)
    kept = state.slots["kept"]
    assert [np.mean(kept.reward == x) for x in (2, 5, 9)] == pytest.approx([0.375, 0.375, 0.25], abs=0.02)
    assert (kept.extra("mixed") == (kept.reward > 2)).all()
    np.testing.assert_allclose(state.slots["replay"]["priorities"].get(np.arange(8)), 2, rtol=1e-5)


def test_views_that_cannot_work_are_refused():
    batch, unfilled = steps(np.arange(8)), rl.Replay(rl.Chain(), name="second")
    for build, message in [
        (lambda: rl.Viewed(rl.views.RewardSum(3), Keep()), "give it to a Replay"),
        (lambda: rl.Viewed(lambda apply, batch, key: batch.obs, Keep()).init(EMPTY, batch), "Return batch.replace"),
        (lambda: rl.Viewed(rl.views.Mix(unfilled, share=0.5), Keep()).init(EMPTY, batch), "earlier in the Chain"),
        (lambda: rl.agents.sac("jaxrl/Pendulum-v1", augment="shift"), "this observation has none"),
        (lambda: rl.Replay(Keep(), views=[3]), "list of views"),
    ]:
        with pytest.raises(rl.UsageError, match=message):
            build()


@pytest.mark.slow
def test_an_on_policy_agent_learns_from_recorded_data_too():
    env = rl.make("jaxrl/CartPole-v1")
    policy = rl.Network("policy", lambda obs: distrax.Categorical(hk.Linear(2)(obs)))
    agent = rl.agents.ppo(env, policy=policy, **SMALL_PPO)
    cloning = rl.DataReplay(rl.Minimize(rl.BehaviorCloning(policy), optax.adam(0.3)), batch_size=8, updates=20)
    agent = agent.replace(learner=rl.Chain(agent.learner, cloning))
    obs = np.random.default_rng(0).normal(size=(32, 4)) / 20
    data = {"obs": obs, "action": (obs[:, 0] > 0) * 1, "reward": np.zeros(32), "terminated": np.ones(32)}
    run = rl.train(agent, env, steps=64, data=data, **QUIET)
    assert cloning.size(run.state) == 32 and np.mean([run.policy(x) == (x[0] > 0) for x in obs]) > 0.9
    with pytest.raises(rl.UsageError, match="Give data="):
        rl.train(agent, env, steps=64)


def test_every_copy_of_a_network_reads_raw_observations_through_the_moments():
    env, model = rl.make("jaxrl/Pendulum-v1"), rl.Network("model", lambda obs: obs)
    agent = rl.wiring.with_network(rl.agents.sac(env, **SMALL_SAC), model, env.spaces.zero_obs(1))
    agent = rl.wiring.on_batches(agent, lambda sac: rl.Chain(sac, Keep()))
    state = rl.train(agent, env, steps=40, **QUIET).state
    raw, moments = state.slots["kept"].obs, state.state["observations"]["obs"]
    np.testing.assert_allclose(np.linalg.norm(raw[:, :2], axis=1), 1, rtol=1e-5)
    for network in model, model.renamed("copy"):
        seen = network({network.name: {}}, raw, state=state.state)
        np.testing.assert_allclose(seen, (raw - moments.mean) / np.sqrt(moments.variance), atol=1e-4)
    with pytest.raises(rl.UsageError, match="Pass state="):
        agent.network("policy")(state.params, raw)
    assert state.state["first_layers"].keys() == {"policy", "critic", "target", "model"}


def test_printing_an_agent_shows_the_path_of_its_data_in_order():
    text = str(rl.agents.sac("jaxrl/Pendulum-v1", n_step=3, curiosity=True))
    places = [text.index(name) for name in ("Sample", "Replay", "RewardSum", "RootMeanSquare", "Bonus", "SoftTD")]
    assert places == sorted(places) and " at 0x" not in text


def test_a_network_says_which_inputs_are_observations():
    env = rl.make("jaxrl/Pendulum-v1")
    agent, x = rl.agents.sac(env, **SMALL_SAC), env.spaces.zero_obs(1)
    for name, observes in {"inverse": (0, 1), "decoder": ()}.items():
        agent = rl.wiring.with_network(agent, rl.Network(name, lambda *xs: xs, observes=observes), x, x)
    state = agent.shapes[0].state | {"obs_tail": 1.0}
    state["observations"] = {"obs": rl.ops.Moments.empty((3,)).add(np.float32([[1] * 3, [2] * 3, [3] * 3]))}
    for name, seen in {"inverse": -2, "decoder": 0}.items():
        np.testing.assert_allclose(agent.network(name)({name: {}}, x, x, state=state), seen, atol=1e-5)
    with pytest.raises(rl.UsageError, match="its example is not an observation"):
        rl.wiring.with_network(agent, rl.Network("joint", lambda x: x, observes=(0,)), jnp.zeros((1, 4)))
    assert agent.network("target").copy_of == "critic"


def test_mixed_rows_have_the_agents_scale_and_imagined_ones_are_single_steps():
    def imagine(apply, batch, key):
        return batch.replace(next_obs=-jnp.ones_like(batch.obs))

    env, mixes = (
        rl.make("jaxrl/CartPole-v1"),
        [rl.views.Mix(rl.DataReplay(), share=0.5), rl.views.Mix(imagine, share=0.5)],
    )
    agent = rl.agents.dqn(env, hidden=(2,), n_step=3, gamma=1.0, num_envs=1, capacity=64, batch_size=64, warmup=8)
    agent = rl.wiring.on_batches(agent, lambda _: rl.Viewed(mixes, Keep()))
    data = {"obs": np.ones((4, 4)), "action": np.zeros(4, int), "reward": np.full(4, 7.0), "terminated": np.ones(4)}
    state = rl.train(agent, env, steps=16, data=data, **QUIET).state
    kept, scale = state.slots["kept"], rl.wiring.reward_scale(state.state)
    assert scale < 0.5 and set(np.round(kept.reward / scale).tolist()) == {1, 2, 3, 7}
    assert set(kept.extra("steps")[kept.next_obs[:, 0] == -1].tolist()) == {1}


@pytest.mark.slow
def test_a_reference_starts_as_the_policy_and_a_sample_brings_its_state():
    def agent(reference):
        def policy_loss(n):
            return rl.PolicyGradient(n.policy) + rl.KL(n.policy, reference(n, n.policy.renamed("reference")))

        return rl.agents.a2c(env, hidden=(4,), num_envs=2, horizon=8, policy_loss=policy_loss)

    env, plain = rl.make("jaxrl/CartPole-v1"), lambda n, network: network
    start = {"policy": agent(plain).init(jax.random.key(5)).params["policy"]}
    run = rl.train(agent(plain), env, steps=48, init=start, **QUIET)
    jax.tree.map(np.testing.assert_array_equal, run.policy.params["reference"], start["policy"])
    with pytest.raises(rl.UsageError, match="starts as a copy of 'policy'"):
        rl.train(agent(lambda n, network: n.add("reference", network)), env, steps=16)

    loss, batch = rl.BehaviorCloning(run.agent.network("policy")), run.sample(8)
    assert loss(run.policy.params, batch, KEY)[0] == loss(run.policy.params, batch, KEY, run.policy.state)[0]


def test_a_sum_of_rewards_that_leaves_out_a_signal_is_refused():
    agent = rl.agents.sac(env := rl.make("jaxrl/Pendulum-v1"), **SMALL_SAC)
    agent = agent.replace(spaces=dataclasses.replace(env.spaces, signals=("cost",)), learner=rl.NStep(Keep(), steps=3))
    with pytest.raises(rl.UsageError, match=r"but not the signals \['cost'\]"):
        _require_signals_summed(agent)
