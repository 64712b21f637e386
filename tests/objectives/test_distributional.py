import distrax
import jax
import numpy as np
import pytest
import rlax
from scipy.stats import norm

import jaxrl as rl
from tests.objectives.tables import CATEGORICAL, CRITIC, KEY, STATED, TARGET, batch_of, close, floats, run, table

ATOMS = floats([-1, 0, 1])
RNG = np.random.default_rng(0)


def histogram(name, members=None):
    return table(name, lambda logits, *inputs: rl.Histogram(logits, -1, 1), members)


def quantiles(name):
    return table(name, lambda values, obs: rl.Quantiles(values))


def masses(objective, batch, logits, **params):
    """The target's, read from the gradient of the cross-entropy, `p - m`, where `p` is uniform."""
    _, aux, grads = run(objective.replace(average=False), batch, critic=np.zeros(logits, np.float32), **params)
    return 1 / logits[-1] - grads["critic"], aux


def test_the_projection_splits_each_mass_between_its_neighbors():
    close(rl.ops.project(0.5 + 0.5 * ATOMS, floats([0.2, 0.5, 0.3]), ATOMS), [0, 0.45, 0.55])
    close(rl.ops.project(floats([-9, 0, 1, 9]), floats([0.1, 0.2, 0.3, 0.4]), ATOMS), [0.1, 0.2, 0.7])


def test_the_projection_is_rlaxs():
    values, probs = floats(RNG.normal(0, 3, (9, 7))), floats(RNG.dirichlet(np.ones(7), 9))
    atoms = floats(np.linspace(-4, 5, 11))
    expected = jax.vmap(rlax.categorical_l2_project, (0, 0, None))(values, probs, atoms)
    close(rl.ops.project(values, probs, atoms), expected)


@pytest.mark.parametrize(("value", "center"), [(0.3, 0.3), (-1, -1), (1e9, 1)])
def test_a_gaussian_is_binned(value, center):
    below = norm.cdf([-1.25, -0.75, -0.25, 0.25, 0.75, 1.25], center, 0.75 * 0.5)
    close(rl.ops.gaussian_bins(floats(value), floats(np.linspace(-1, 1, 5))), np.diff(below) / np.ptp(below))


def test_the_soft_target_is_the_whole_distribution_with_the_lowest_mean():
    objective = rl.CategoricalTD(STATED, histogram("critic"), histogram("target", 2), alpha=0.5, gamma=0.5)
    low, high = np.log(floats([0.2, 0.5, 0.3])), np.log(floats([0.3, 0.1, 0.6]))
    batch = batch_of(2, reward=floats([0.25, 0.75]))
    got, aux = masses(objective, batch, (2, 3), policy=[-1, -1], target=np.array([[low, high], [high, low]]))
    close(got, [[0, 0.45, 0.55], [0, 0.1, 0.9]])
    close(aux.per_sample["categorical_td/target"], [0.55, 1.05])
    close(aux.per_sample["categorical_td/clipped"], [0, 0.3])


def test_a_deterministic_policy_earns_no_entropy_and_a_termination_keeps_only_the_reward():
    objective = rl.CategoricalTD(table("policy"), histogram("critic"), histogram("target"), alpha=9.0, gamma=0.5)
    batch = batch_of(2, reward=floats([0.5, -0.25]), terminated=[False, True])
    got, _ = masses(objective, batch, (2, 3), policy=[[0], [0]], target=np.log(floats([[0.2, 0.5, 0.3]] * 2)))
    close(got, [[0, 0.45, 0.55], [0.25, 0.75, 0]])


@pytest.mark.parametrize("kind", [rl.CategoricalTD, rl.HLGauss])
def test_a_discrete_policys_target_has_the_mean_of_soft_tds(kind):
    params = {name: floats(RNG.normal(size=(2, 4, 5, 3))) for name in ("critic", "target")}
    params["policy"] = floats(RNG.normal(size=(4, 5)))
    batch = batch_of(4, action=[0, 4, 2, 1], reward=floats(RNG.normal(size=4)), steps=[1, 2, 3, 1])
    batch = batch.with_extras(window_entropy=floats([0, 1, 2, 0]))
    fields = (CATEGORICAL, histogram("critic", 2), histogram("target", 2))
    ours, soft = (run(x(*fields, alpha=0.3, name="td"), batch, **params)[1].per_sample for x in (kind, rl.SoftTD))
    for name in ("td/target", "td/q", "td/td_error"):
        close(ours[name], soft[name])


def test_hl_gauss_spreads_the_targets_mean():
    objective = rl.HLGauss(table("policy"), histogram("critic"), histogram("target"), gamma=0.5, sigma=0.5)
    given = {"policy": [[0]], "target": np.log(floats([[0.2, 0.5, 0.3]]))}
    got, _ = masses(objective, batch_of(1, reward=floats([0.25])), (1, 3), **given)
    below = norm.cdf([-1.5, -0.5, 0.5, 1.5], 0.3, 0.5)
    close(got[0], np.diff(below) / np.ptp(below))


def options_batch():
    batch = batch_of(4, action=[0, 1, 2, 1], reward=floats(RNG.normal(0, 0.5, 4)), terminated=[False] * 3 + [True])
    return batch, floats([0.9, 0.9, 0.9, 0]), *floats(RNG.normal(size=(2, 4, 3, 5)))


def test_without_a_policy_it_is_rlaxs_c51():
    batch, discount, critic, target = options_batch()
    objective = rl.CategoricalTD(None, histogram("critic"), histogram("target"), gamma=0.9)
    atoms = floats(np.linspace(-1, 1, 5))
    theirs = jax.vmap(rlax.categorical_q_learning, (None, 0, 0, 0, 0, None, 0))
    expected = theirs(atoms, critic, batch.action, batch.reward, discount, atoms, target)
    close(run(objective, batch, critic=critic, target=target)[1].per_sample["categorical_td/loss"], expected)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("huber", [None, 1.0])
def test_quantile_q_learning_is_rlaxs(double, huber):
    batch, discount, critic, target = options_batch()
    objective = rl.QuantileQLearning(quantiles("critic"), quantiles("target"), gamma=0.9, double=double, huber=huber)
    now, later = critic.swapaxes(1, 2), target.swapaxes(1, 2)
    theirs = jax.vmap(rlax.quantile_q_learning, (0, None, 0, 0, 0, 0, 0, None))
    levels = floats((np.arange(5) + 0.5) / 5)
    summed = theirs(now, levels, batch.action, batch.reward, discount, now if double else later, later, huber or 0)
    close(run(objective, batch, critic=critic, target=target)[1].per_sample["quantile_q_learning/loss"], summed / 5)


def test_munchausens_bonus_has_a_floor_and_survives_termination():
    objective = rl.Munchausen(CRITIC, TARGET, gamma=0.5, temperature=2.0, scale=0.9, floor=-2.0)
    batch = batch_of(3, action=[1, 0, 1], reward=floats([1, 1, 1]), terminated=[False, False, True])
    target = floats([[0, 2 * np.log(3), -1e30]] * 3)  # The policy is 1/4, 3/4 and 0, and the soft value 2 log 4.
    loss, aux, _ = run(objective, batch, critic=np.zeros((3, 3), np.float32), target=target)
    expected = 1 + 0.9 * np.array([2 * np.log(0.75), -2, 2 * np.log(0.75)]) + np.log(4) * np.array([1, 1, 0])
    close(aux.per_sample["munchausen/target"], expected)
    close(loss, np.mean(expected**2))
    with pytest.raises(rl.UsageError, match="n_step=1"):
        run(objective, batch.with_extras(steps=np.ones(3)), critic=target, target=target)


def test_q_lambda_is_rlaxs_and_bootstraps_at_a_time_limit():
    class Show(rl.Learner):
        def update(self, train_state, batch, key):
            return train_state, rl.Aux(per_sample=batch.extras)

    q, reward = floats(RNG.normal(size=(6, 1, 3))), floats(RNG.normal(size=(6, 1)))
    time, critic = np.arange(6)[:, None], table("critic", lambda own, obs: obs)
    batch = batch_of(6, 1, obs=np.roll(q, 1, 0), next_obs=q, reward=reward, terminated=time == 1, truncated=time == 3)
    _, aux = rl.QLambda(critic, Show(), gamma=0.9, lam=0.6).update(rl.TrainState({"critic": {}}), batch, KEY)
    discount = floats(0.9 * (time != 1))[:, 0]
    episodes = [slice(0, 4), slice(4, 6)]
    expected = [rlax.q_lambda(0 * q[x, 0], 0 * time[x, 0], reward[x, 0], discount[x], q[x, 0], 0.6) for x in episodes]
    close(aux.per_sample["value_target"][:, 0], np.concatenate(expected))


def test_q_regression_fits_the_taken_action():
    batch = batch_of(2, action=[1, 0], value_target=floats([4, 2]))
    loss, _, grads = run(rl.QRegression(CRITIC), batch, critic=[[9, 1], [3, 9]])
    close(loss, 2.5)
    close(grads["critic"], [[0, -1.5], [0.5, 0]])


def test_a_histogram_is_a_distribution():
    returns = jax.jit(lambda logits: rl.Histogram(logits, -4, 4))(np.log(floats([0.25, 0.25, 0.5])))
    close([returns.mean(), returns.variance(), returns.prob(4.0), returns.prob(1.0)], [1, 11, 0.5, 0])
    assert returns.sample(seed=0, sample_shape=20_000).mean() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("critic", "message"),
    [
        (table("critic", lambda logits, *_: distrax.Categorical(logits)), "return rl.Histogram"),
        (table("critic", lambda logits, *_: rl.Histogram(logits, 1, 1)), "low below high"),
        ([histogram("critic"), table("critic", lambda logits, *_: rl.Histogram(logits, 0, 1))], "the same atoms"),
    ],
)
def test_what_is_no_histogram_is_refused(critic, message):
    with pytest.raises(rl.UsageError, match=message):
        run(rl.CategoricalTD(STATED, critic, critic), batch_of(2), policy=[0, 0], critic=np.zeros((2, 3), np.float32))
