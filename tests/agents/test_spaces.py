"""Default agents on whatever spaces an environment has."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from numpy.testing import assert_allclose, assert_array_equal

import jaxrl as rl
from jaxrl import limits
from jaxrl.agents import RECIPES
from jaxrl.envs.codec import decode_action, encode_obs
from jaxrl.envs.spaces import describe
from tests.agents.probes import BOX
from tests.envs.support import KINDS, random_space

KEY, VECTOR = jax.random.key(0), Box(-1, 1, (2,))


def build(name, observation_space, action_space, **keywords):
    small = {"capacity": 64, "batch_size": 8} if "capacity" in RECIPES[name].settings.rules() else {"horizon": 8}
    return RECIPES[name](describe(observation_space, action_space, None), hidden=(4,), **small | keywords)


def network(agent, name):
    return next(entry[0] for entry in agent.networks if entry[0].name == name)


def start(agent):
    """Params from NumPy, which compile nothing and are far from a uniform policy, and empty statistics."""
    rng, shapes = np.random.default_rng(0), agent.shapes[0]
    params = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(x.dtype), shapes.params)
    return params, jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes.state)


@pytest.mark.parametrize(
    ("name", "seed"), [*(("ppo", seed) for seed in range(8)), *(("sac", seed) for seed in range(8, 11))]
)
def test_actions_are_in_the_space_and_have_finite_log_probabilities(name, seed):
    rng = np.random.default_rng(seed)
    observation_space = Dict(a=random_space(rng), b=random_space(rng))
    action_space = random_space(rng, KINDS if name == "ppo" else ("box",))
    agent = build(name, observation_space, action_space, **{"warmup": 0} if name == "sac" else {})
    observation_space.seed(seed)
    samples = [encode_obs(agent.spaces, observation_space.sample()) for _ in range(16)]

    @jax.jit
    def act(params, state, obs):
        policy = network(agent, "policy")(params, obs, state=state)
        actions = [agent.act(params, state, 0, obs, (), KEY, greedy=greedy)[0] for greedy in (False, True)]
        return jax.tree.map(lambda *xs: jnp.concatenate(xs), *[(x, policy.log_prob(x)) for x in actions])

    action, log_prob = jax.device_get(act(*start(agent), jax.tree.map(lambda *xs: np.stack(xs), *samples)))
    assert log_prob.shape == (32,)
    assert np.isfinite(log_prob).all()
    for row in range(32):
        assert action_space.contains(decode_action(agent.spaces, jax.tree.map(lambda x: x[row], action)))  # noqa: B023


@pytest.mark.parametrize(("name", "sizes"), [("ppo", [4]), ("ppo", [2, 3, 4]), ("sac", [4]), ("dqn", [4])])
@pytest.mark.slow
def test_illegal_actions_are_never_taken_and_learning_stays_finite(name, sizes):
    n, rng = 256, np.random.default_rng(0)
    own = {"epochs": 1, "minibatches": 1, "horizon": 1} if name == "ppo" else {"warmup": 1, "n_step": 1}
    actions = Discrete(4) if len(sizes) == 1 else MultiDiscrete(sizes)
    agent = build(name, Dict(x=VECTOR, action_mask=MultiBinary(sum(sizes))), actions, num_envs=n, **own)
    masks = [(rng.random((n, size)) < 0.3) | np.eye(size, dtype=bool)[rng.integers(size, size=n)] for size in sizes]
    obs = encode_obs(agent.spaces, {"x": rng.normal(size=(n, 2)), "action_mask": np.concatenate(masks, 1)})
    params, state = start(agent)
    act = jax.jit(lambda step, greedy: agent.act(params, state, step, obs, (), KEY, greedy=greedy), static_argnums=1)
    for step, greedy in [(1e6, True), (0.0, False), (1e6, False)]:  # Step 0 is in the warm-up.
        action, _, extras = jax.device_get(act(step, greedy))
        for mask, chosen in zip(masks, action.reshape(n, -1).T, strict=True):
            assert mask[np.arange(n), chosen].all()
            assert len(set(chosen)) == mask.shape[1]

    # A time limit may end an episode on an observation that allows nothing.
    last = obs | {"action_mask": obs["action_mask"] * (np.arange(n) % 2).astype(np.uint8)[:, None]}
    step = rl.Transition(obs, action, np.ones(n, np.float32), last, np.zeros(n, bool), np.ones(n, bool), extras)
    train_state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), agent.shapes[0]).replace(params=params)
    _, metrics = agent.update(train_state, step[None], KEY)
    assert all(np.abs(x).max() < 1e3 for x in jax.device_get(metrics).values())


PRIVILEGED = Dict(seen=VECTOR, secret=Box(-1, 1, (1,)))


@pytest.mark.parametrize("name", ["ppo", "td3"])
def test_only_the_critic_reads_a_critic_only_key(name):
    agent = build(name, PRIVILEGED, BOX, critic_only=("secret",))
    params, state = start(agent)
    policy, seen = (
        rl.Policy(agent, params, state, np.uint32(0)),
        np.array([[0.5, -0.5], [0.5, -0.5], [1, 1]], np.float32),
    )
    obs = {"seen": seen, "secret": np.array([[-1], [1], [1]], np.float32)}
    action = policy(obs)
    assert_array_equal(action[0], action[1])
    assert np.abs(action[1] - action[2]).max() > 1e-3
    assert_array_equal(policy({"seen": seen}), action)
    values = jax.jit(network(agent, "critic"))(params, obs, *[np.zeros((3, 2))] * (name == "td3"), state=state)
    assert np.abs(np.diff(values)[..., 0]).max() > 1e-3


@pytest.mark.parametrize(
    ("name", "space", "hidden", "message"),
    [
        ("ppo", VECTOR, "secret", "no Dict"),
        ("ppo", PRIVILEGED, "secrets", "Did you mean 'secret'"),
        ("ppo", PRIVILEGED, ("seen", "secret"), "hides too much"),
        ("naf", PRIVILEGED, "secret", "critic does not choose"),
        ("sql", PRIVILEGED, "secret", "critic does not choose"),
    ],
)
def test_bad_critic_only_keys(name, space, hidden, message):
    with pytest.raises(rl.UsageError, match=message):
        build(name, space, BOX, critic_only=hidden)


@pytest.mark.parametrize(
    ("name", "keywords", "std"),
    [("ppo", {"std": 0.2}, 0.2), ("td3", {"warmup": 0}, 0.1), ("naf", {"warmup": 0}, 0.2), ("sac", {}, 3**-0.5)],
)
def test_exploration_is_centered_independent_and_in_proportion_to_the_range(name, keywords, std):
    agent, n = build(name, VECTOR, BOX, **keywords), 10_000
    params, state = start(agent)
    policy = rl.Policy(agent, jax.tree.map(np.zeros_like, params), state, np.uint32(0))
    unit = (policy(np.zeros((n, 2)), KEY) - [3, -5]) / [1, 5] / std
    assert_allclose(unit.mean(0), 0, atol=0.04)
    assert_allclose(np.cov(np.hstack([unit[1:], unit[:-1]]).T), np.eye(4), atol=0.05)


def test_ornstein_uhlenbeck_noise_decays_and_greedy_actions_have_none():
    agent = build("ddpg", VECTOR, BOX, warmup=0, noise=1e-9, noise_decay=0.25)
    params, state = jax.tree.map(np.zeros_like, start(agent))
    act = functools.partial(agent.act, params, state, 0, np.zeros((1, 2)))
    carry = agent.initial_carry(1) | {"noise": np.array([[0.8, -2.0]])}
    (action, carry, _), (greedy, _, _) = jax.jit(lambda: (act(carry, KEY), act(carry, KEY, greedy=True)))()
    assert_allclose([action[0], carry["noise"][0], greedy[0]], [[0.6, -1], [0.6, -1.5], [0, 0]], rtol=1e-6)


def test_a_million_frames_stay_bytes_and_are_refused_where_they_cannot_fit(monkeypatch):
    agent = build("dqn", Box(0, 255, (84, 84, 4), np.uint8), Discrete(4), capacity=10**6)
    assert 84 * 84 * 10**6 <= agent.footprint()["replay"] < 2.01 * 84 * 84 * 4 * 10**6
    monkeypatch.setattr(limits, "device_memory", lambda: 4e9)
    with pytest.raises(rl.UsageError, match=r" GB for replay.*Lower capacity"):
        agent.init(jax.random.key(0))
