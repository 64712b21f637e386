"""One update of each offline recipe on linear networks, against its paper's equations in NumPy."""

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box

import jaxrl as rl
from jaxrl.envs.spaces import describe
from tests.agents.abilities import Noise
from tests.training.support import assert_close

SPACES, RATE, GAMMA, TAU = describe(Box(-9, 9, (3,)), Box(-1, 1, (2,))), 0.1, 0.9, 0.25
PLAIN = {"normalize": False, "optimizer": optax.sgd(RATE), "batch_size": 6, "gamma": GAMMA}

RNG = np.random.default_rng(0)
OBS, ACTION, REWARD, NEXT_OBS = (RNG.uniform(-1, 1, (6, *shape)) for shape in [(3,), (2,), (), (3,)])
TERMINATED, TRUNCATED = np.arange(6) == 1, np.arange(6) == 3
DISCOUNT, BOTH = GAMMA * ~TERMINATED, np.hstack([OBS, ACTION])


def linear(x, *shape):
    return x @ hk.get_parameter("w", (x.shape[-1], *shape), init=jnp.zeros)


def gaussian(obs):
    return rl.diagonal_normal(linear(obs, 2), 1.0)


def q(obs, action):
    return linear(jnp.hstack([obs, action]))


def v(obs):
    return linear(obs)


def one_update(agent):
    """Each network's weights before and after."""
    state, rng = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), agent.shapes[0]), np.random.default_rng(1)
    state = state.replace(params=jax.tree.map(lambda x: rng.uniform(-0.3, 0.3, x.shape).astype(x.dtype), state.params))
    batch = rl.Transition(OBS, ACTION, REWARD, NEXT_OBS, TERMINATED, TRUNCATED)
    batch = jax.tree.map(lambda x: x.reshape(agent.horizon, -1, *x.shape[1:]), batch)
    after, _ = agent.update(state, batch, jax.random.key(0))
    assert after.step == 1
    return ({name: np.asarray(own["~"]["w"]) for name, own in x.params.items()} for x in (state, after))


def regressed(w, inputs, target, weight=1.0):
    """A step on the mean of `weight * |inputs @ w - target|^2`."""
    return w - RATE * 2 * (weight * inputs.T) @ (inputs @ w - target) / 6


def test_iql_fits_the_value_then_the_policy_then_the_critics():
    own = {"policy": gaussian, "critic": q, "value": v}
    w, after = one_update(rl.agents.iql(SPACES, **own, **PLAIN, tau=TAU, expectile=0.8, temperature=0.1, max_weight=2))
    low = (BOTH @ w["target"].T).min(1)
    value = regressed(w["value"], OBS, low, np.where(low > OBS @ w["value"], 0.8, 0.2))
    weight = np.minimum(np.exp((low - OBS @ value) / 0.1), 2)
    assert weight.min() < 1 and weight.max() == 2
    critic = np.stack([regressed(x, BOTH, REWARD + DISCOUNT * (NEXT_OBS @ value)) for x in w["critic"]])
    expected = {"value": value, "policy": regressed(w["policy"], OBS, ACTION, weight / 2), "critic": critic}
    assert_close(after, expected | {"target": (1 - TAU) * w["target"] + TAU * critic}, 1e-5)


def test_td3_bc_weighs_the_first_critic_against_the_mean_squared_error():
    own = {"policy": lambda obs: linear(obs, 2), "critic": q}
    w, after = one_update(rl.agents.td3_bc(SPACES, **own, **PLAIN, tau=TAU, smoothing=0, policy_delay=1))
    next_q = (np.hstack([NEXT_OBS, NEXT_OBS @ w["target_policy"]]) @ w["target"].T).min(1)
    critic = np.stack([regressed(x, BOTH, REWARD + DISCOUNT * next_q) for x in w["critic"]])
    lam = 2.5 / np.abs(np.hstack([OBS, OBS @ w["policy"]]) @ critic[0]).mean()
    policy = regressed(w["policy"], OBS, ACTION, 1 / 2) + RATE * lam * np.outer(OBS.mean(0), critic[0, 3:])
    targets = {"target": critic, "target_policy": policy}
    targets = {name: (1 - TAU) * w[name] + TAU * x for name, x in targets.items()}
    assert_close(after, {"critic": critic, "policy": policy} | targets, 1e-5)


def test_offline_awr_sums_advantages_along_a_window_and_never_past_an_episode():
    own = {"policy": gaussian, "critic": v}
    w, after = one_update(rl.agents.offline_awr(SPACES, **own, **PLAIN, horizon=6, lam=0.5, temperature=2))
    advantage = REWARD + DISCOUNT * (NEXT_OBS @ w["critic"]) - OBS @ w["critic"]
    advantage[[0, 2, 4]] += GAMMA * 0.5 * advantage[[1, 3, 5]]
    weight = np.exp((advantage - advantage.mean()) / advantage.std() / 2)
    critic = regressed(w["critic"], OBS, OBS @ w["critic"] + advantage)
    assert_close(after, {"critic": critic, "policy": regressed(w["policy"], OBS, ACTION, weight / 2)}, 1e-5)


def test_iql_on_images_trains_the_shared_torso_by_its_critic_alone():
    agent = rl.agents.iql(Noise(Box(0, 255, (8, 8, 1), np.uint8)), hidden=(4,), batch_size=2)
    trained = [set(slot["trains"]) for slot in agent.shapes[0].slots.values() if isinstance(slot, dict)]
    assert sorted(trained, key=sorted) == [{"critic", "torso"}, {"policy"}, {"value"}]


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("iql", {"num_envs": 4}, "Unknown setting 'num_envs'"),
        ("td3_bc", {"curiosity": True}, "Unknown setting 'curiosity'"),
        ("bc", {"gamma": 0.9}, "Unknown setting 'gamma'"),
        ("bc", {"critic": q}, "has no critic"),
        ("offline_awr", {"batch_size": 100}, "does not split into windows of horizon=8"),
    ],
)
def test_keywords_that_would_do_nothing_are_refused(name, keywords, message):
    with pytest.raises(rl.UsageError, match=message):
        rl.agents.RECIPES[name](SPACES, **keywords)
