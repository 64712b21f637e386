import haiku as hk
import jax
import numpy as np
import pytest

import jaxrl as rl
from tests.learners.support import Spy, close, counter, learn, spied

CRITIC = rl.Network("critic", lambda obs: obs)
ADVANTAGE = np.array([2.588, 2.4, 1.456, 0.8])
PATH = counter(4, reward=1, terminated=[0, 0, 0, 1], truncated=[0, 1, 0, 0]).replace(
    obs=np.array([[0.5], [0.4], [0.3], [0.2]]), next_obs=np.array([[0.4], [2.0], [0.2], [9.0]])
)


def extras(critic, batch, **options):
    train_state, _ = learn(rl.Advantages(critic, Spy(), **options), batch, params={"critic": {}})
    return {name: x.ravel() for name, x in spied(train_state).extras.items()}


@pytest.mark.parametrize("standardize", [False, True])
def test_truncation_bootstraps_and_termination_does_not(standardize):
    got = extras(CRITIC, PATH, gamma=0.9, lam=0.8, standardize=standardize)
    close(got["advantage"], (ADVANTAGE - ADVANTAGE.mean()) / ADVANTAGE.std() if standardize else ADVANTAGE)
    close([got["value_target"], got["value"]], [[3.088, 2.8, 1.756, 1.0], [0.5, 0.4, 0.3, 0.2]])


@pytest.mark.parametrize(("min_std", "divisor"), [(0.1, ADVANTAGE.std()), (10.0, 10.0)])
def test_small_advantages_are_not_scaled_up_past_the_floor(min_std, divisor):
    got = extras(CRITIC, PATH, gamma=0.9, lam=0.8, min_std=min_std)
    close(got["advantage"], (ADVANTAGE - ADVANTAGE.mean()) / divisor)


def test_a_second_one_estimates_a_signal_under_its_prefix():
    costs = rl.Advantages(CRITIC, Spy(), reward="cost", prefix="cost_", gamma=0.9, lam=0.8, standardize=False)
    both = rl.Advantages(None, costs, gamma=0.0, standardize=False)
    batch = PATH.replace(reward=7 * PATH.reward).with_extras(cost=PATH.reward)
    seen = spied(learn(both, batch, params={"critic": {}})[0])
    got = {name: x.ravel() for name, x in seen.extras.items()}
    close([got["cost_advantage"], got["cost_value_target"]], [ADVANTAGE, [3.088, 2.8, 1.756, 1.0]])
    close([got["advantage"], seen.reward.ravel(), got["cost"], got["value"]], [[7] * 4, [7] * 4, [1] * 4, [0] * 4])

    loss = rl.ValueLoss(CRITIC) + rl.ValueLoss(CRITIC, target="cost_value_target", epsilon=0.1, old="cost_value")
    errors = loss({"critic": {}}, seen, jax.random.key(0))[1].per_sample
    close(errors["value_loss/loss_2"].ravel(), ADVANTAGE**2)
    close(errors["value_loss/loss"].ravel(), (7 - PATH.obs.ravel()) ** 2)
    with pytest.raises(rl.UsageError, match="earlier values"):
        rl.ValueLoss(CRITIC, target="cost_value_target", epsilon=0.1)


def test_without_a_critic_they_are_discounted_returns():
    close(extras(None, PATH, gamma=0.5, lam=1.0, standardize=False)["advantage"], [1.5, 1, 1.5, 1])


@pytest.mark.parametrize("reward", [0.1, 12345.678])
def test_constant_advantages_standardize_to_zero(reward):
    close(extras(None, counter(65, 3, reward=reward), gamma=0.0)["advantage"], 0, atol=1e-2)


def test_padding_reaches_neither_the_trace_nor_the_statistics():
    batch = counter(4, reward=[1, 1, np.nan, 1], mask=[1, 1, 0, 1])
    got, real = extras(CRITIC, batch, gamma=0.5, lam=1.0), [0, 1, 3]
    close(got["value_target"][real], [2, 2, 3])
    close(got["advantage"][real], (np.array([2, 1, 0]) - 1) / np.std([2, 1, 0]))


def test_a_critic_with_a_trailing_axis_is_named():
    with pytest.raises(rl.UsageError, match=r"'critic'.*\[4, 1\]"):
        extras(rl.Network("critic", lambda obs: obs[:, None]), PATH)


@pytest.mark.parametrize("rows", [1, 9])
def test_values_that_are_taken_in_blocks_are_those_of_the_whole_rollout(rows, monkeypatch):
    class Reports(rl.Learner):
        def update(self, train_state, batch, key):
            return train_state, rl.Aux(batch.extras)

    obs, next_obs = np.random.default_rng(0).standard_normal((2, 6, 2, 3), np.float32)
    no, key = np.zeros((6, 2), bool), jax.random.key(0)
    batch = rl.Transition(obs, no, obs[..., 0], next_obs, no, no)
    critic = rl.Network("critic", lambda obs: hk.Linear(1)(obs)[:, 0])

    def extras():
        update = rl.Advantages(critic, Reports()).update
        return jax.jit(lambda: update(rl.TrainState(critic.init(key, obs[0])), batch, key)[1].metrics)()

    whole = extras()
    monkeypatch.setattr("jaxrl.learners.advantages._ROWS", rows)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-5), extras(), whole)
