import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from jaxrl.analysis import bootstrap_interval, iqm, performance_profile, probability_of_improvement
from jaxrl.errors import UsageError


@pytest.mark.parametrize("shape", [(1,), (2,), (3,), (4,), (7,), (16,), (5, 3), (10, 7)])
def test_iqm_is_scipys_trimmed_mean(shape):
    scores = np.random.default_rng(0).lognormal(size=shape)
    assert iqm(scores) == pytest.approx(stats.trim_mean(scores, 0.25, axis=None))


def test_probability_of_improvement_is_mann_whitney_by_task_with_ties():
    rng = np.random.default_rng(0)
    x, y = rng.integers(5, size=(7, 3)) + np.array([0, 10, 20]), rng.integers(4, size=(5, 3)) + np.array([0, 10, 20])
    assert probability_of_improvement(x, y) == pytest.approx(stats.mannwhitneyu(x, y).statistic.mean() / 35)
    assert probability_of_improvement(x, y) + probability_of_improvement(y, x) == pytest.approx(1)


def test_profile_is_scipys_survival_function():
    scores, thresholds = np.random.default_rng(0).integers(6, size=(9, 4)), np.arange(-1, 7, 0.5)
    expected = stats.ecdf(scores.ravel()).sf.evaluate(thresholds)
    np.testing.assert_allclose(performance_profile(scores, thresholds), expected, atol=1e-12)


def test_interval_is_scipys_with_each_task_as_a_sample():
    scores = np.random.default_rng(0).normal([0, 1, 2], size=(12, 3))

    def pooled(*tasks, axis):
        return stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis=axis)

    expected = stats.bootstrap(scores.T, pooled, method="percentile", confidence_level=0.8, random_state=0)
    estimate, *ends = bootstrap_interval(scores, confidence=0.8)
    assert estimate == iqm(scores)
    np.testing.assert_allclose(ends, expected.confidence_interval, atol=0.015)


def test_interval_of_two_samples_is_scipys():
    rng = np.random.default_rng(0)
    x, y = rng.normal(0.5, size=15), rng.normal(size=20)

    def share(x, y, axis):
        return stats.mannwhitneyu(x, y, axis=axis).statistic / 300

    expected = stats.bootstrap((x, y), share, method="percentile", n_resamples=4000, random_state=0)
    interval = bootstrap_interval(x, y, statistic=probability_of_improvement)
    np.testing.assert_allclose(interval[1:], expected.confidence_interval, atol=0.02)


def test_resampling_never_mixes_tasks_or_ties_them_together():
    assert bootstrap_interval([[0, 100]] * 5, statistic=np.mean, resamples=50) == (50, 50, 50)
    assert bootstrap_interval([[1, -1], [-1, 1]], statistic=np.mean, resamples=500) == (0, -1, 1)


def test_the_seed_fixes_the_interval():
    scores = np.random.default_rng(0).normal(size=20)
    first, again, other = (bootstrap_interval(scores, resamples=100, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_one_run_has_no_interval():
    np.testing.assert_equal(tuple(bootstrap_interval([[1.0, 3.0]])), (2.0, np.nan, np.nan))


def test_a_diverged_run_counts_as_the_worst_and_is_announced_once(caplog):
    assert bootstrap_interval([np.nan, 1, 2, 9], resamples=500) == (1.5, -np.inf, 9)
    assert [record.getMessage()[:21] for record in caplog.records] == ["1 of 4 scores are NaN"]
    assert iqm([np.nan, np.nan, 2, 9]) == -np.inf
    assert probability_of_improvement([np.nan, 5], [np.nan, -1e30]) == (0.5 + 0 + 1 + 1) / 4
    np.testing.assert_array_equal(performance_profile([np.nan, 1], [-1e30, 1]), [0.5, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: iqm([]), "at least 1 run"),
        (lambda: iqm(np.zeros((2, 2, 2))), r"shape \(2, 2, 2\)"),
        (lambda: iqm([[1, 2], [3]]), "as many runs"),
        (lambda: probability_of_improvement(np.zeros((3, 2)), np.zeros(3)), "same tasks"),
        (lambda: bootstrap_interval([1, 2], confidence=95), "such as 0.95"),
        (lambda: bootstrap_interval([1, 2], resamples=0), "resamples"),
        (lambda: bootstrap_interval(), "no scores"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_importing_needs_only_numpy():
    code = "import sys, jaxrl.analysis; print({'jax', 'matplotlib', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
