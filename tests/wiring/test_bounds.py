"""Rewards are scaled so that returns fit a categorical critic's atoms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box

import jaxrl as rl
from jaxrl.training.advice import review
from jaxrl.wiring.rewards import PEAK, with_bounded_returns
from tests.training.support import QUIET, Zero

KEY = jax.random.key(0)
SPACES = rl.make("jaxrl/Pendulum-v1").spaces
CRITIC = rl.Network("critic", lambda obs: obs)
TD = rl.CategoricalTD(None, CRITIC, CRITIC, name="mine")


class Shows(rl.Learner):
    loss: rl.Objective
    clipped: float
    out_of_range: float

    def update(self, train_state, batch, key):
        report = {f"{self.loss.name}/{x}": jnp.asarray(getattr(self, x)) for x in ("clipped", "out_of_range")}
        return train_state, rl.Aux({"reward": batch.reward[-1, 0]} | report)


def after(rewards, *, terminated=(), truncated=(), masked=(), clipped=0.0, out_of_range=0.0, loss=TD):
    """The peak at a discount of a half, and the last reward as the learner saw it."""
    agent = rl.Agent(spaces=SPACES, networks=[], actor=Zero(SPACES), learner=Shows(loss, clipped, out_of_range))
    agent, steps = with_bounded_returns(agent, gamma=0.5, bound=4.0), np.arange(len(rewards))[:, None, None]
    ends, cuts, gaps = (np.isin(steps, x) for x in (terminated, truncated, masked))
    zeros = np.zeros((*steps.shape, 1), np.float32)
    stream = rl.Transition(zeros, zeros, np.float32(rewards).reshape(steps.shape), zeros, ends, cuts, {"mask": ~gaps})
    now, metrics = jax.lax.scan(lambda now, step: agent.update(now, step, KEY), agent.init(KEY), stream)
    np.testing.assert_allclose(metrics["reward/size"][-1], abs(metrics["reward"][-1]), rtol=0.003)
    return float(now.state[PEAK]), float(metrics["reward"][-1])


@pytest.mark.parametrize(
    ("rewards", "ends", "peak"),
    [
        ([4, 4, 1], {}, 6),
        ([-4, -4, 1], {}, 6),
        ([-4, 6, 1], {}, 6),  # The cost must not hide the prize.
        ([4, 4, 1], {"terminated": [0]}, 4),
        ([4, 4, 1], {"truncated": [0]}, 6),
        ([np.nan, 4, 1], {"masked": [0]}, 4),
        ([4e-20, 4e-20, 1e-20], {}, 6e-20),
    ],
)
def test_the_largest_return_is_scaled_to_the_bound(rewards, ends, peak):
    np.testing.assert_allclose(after(rewards, **ends), (peak, 4 * rewards[-1] / peak), rtol=1e-6)


def test_a_discount_of_one_is_refused():
    with pytest.raises(rl.UsageError, match="gamma=1"):
        rl.agents.categorical_sac(SPACES, gamma=1)


def test_rewards_of_zero_stay_zero():
    assert after([0, 0], clipped=1.0) == (0, 0)


@pytest.mark.parametrize(
    ("report", "peak"),
    [
        ({"clipped": 0.01}, 1),
        ({"clipped": np.nan, "out_of_range": np.nan}, 1),
        ({"clipped": 0.5}, 2),
        ({"clipped": 0.01, "out_of_range": 0.01}, 2),
        ({"clipped": 0.5, "out_of_range": 0.5, "loss": rl.Entropy(CRITIC)}, 1),  # Only the names are alike.
    ],
)
def test_clipped_targets_widen_the_range_up_to_what_rewards_could_add_up_to(report, peak):
    assert after([1] * 1000, terminated=range(1000), **report)[0] == pytest.approx(peak, rel=0.003)


@pytest.mark.parametrize(("rewards", "fallen"), [([1, 1, 1, 1], 8 + 8 + 1 + 1), ([1, 1, 1, 100], 8 + 8 + 1 + 8)])
def test_the_temperature_hurries_only_while_one_reward_makes_up_the_peak(rewards, fallen):
    class Cools(rl.Learner):
        loss: rl.Objective

        def update(self, train_state, batch, key):
            return train_state.replace(params=jax.tree.map(lambda x: x - 1, train_state.params)), rl.Aux()

    alpha, zeros, no = rl.Scalar("alpha", 1.0), np.zeros((1, 1, 1), np.float32), np.zeros((1, 1), bool)
    agent = rl.Agent(spaces=SPACES, networks=[(alpha,)], actor=Zero(SPACES), learner=Cools(TD.replace(alpha=alpha)))
    agent = with_bounded_returns(agent, gamma=0.9, bound=4.0)
    now = agent.init(KEY)
    for reward in rewards:
        now, _ = agent.update(now, rl.Transition(zeros, zeros, np.float32([[reward]]), zeros, no, no), KEY)
    assert np.log(alpha(now.params)) == pytest.approx(-fallen, abs=1e-4)


def test_targets_that_are_mostly_clipped_are_reported_once(caplog):
    said = set()
    for share in (0.1, 0.9, 0.9):
        review({"categorical_td/clipped": share, "mine/clipped": 1.0}, said)
        assert caplog.text.count("beyond its outermost atoms") == (share > 0.5)


class Hold(rl.CompiledEnv):
    """A positive action leaves a waiting room for a goal that pays 1,000 for good. Episodes end after one payment."""

    observation_space, action_space, time_limit = Box(0, 1, (1,)), Box(-1, 1, (1,)), 2

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, state, action, key):
        later = jnp.maximum(state, action > 0)
        return later, later, 1000 * state[0], jnp.array(False)


@pytest.mark.slow
def test_a_value_beyond_every_return_that_was_seen_is_still_learned():
    sizes = {"hidden": (32, 32), "policy_hidden": (16,), "batch_size": 32, "warmup": 200, "capacity": 4000}
    agent = rl.agents.categorical_sac(Hold(), gamma=0.9, normalize=False, tau=0.1, learning_rate=3e-3, **sizes)
    now = rl.train(agent, Hold(), steps=12_000, **QUIET).state
    critic = next(network for network, *_ in agent.networks if network.name == "critic")
    value = critic(now.params, jnp.ones((1, 1)), jnp.zeros((1, 1))).mean() * now.state[PEAK] / 4
    np.testing.assert_allclose(value, 10_000, rtol=0.1)  # No return reaches 5,300.
