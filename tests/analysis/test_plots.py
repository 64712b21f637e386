import sys

import numpy as np
import pytest
from matplotlib.figure import Figure

from jaxrl.analysis import bootstrap_interval, plot_curves, plot_profiles
from jaxrl.analysis.curves import curve
from jaxrl.errors import UsageError


@pytest.fixture
def ax():
    return Figure().subplots()


def rows(points):
    return [{"step": step, "return": value} for step, value in points.items()]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_line_and_band_are_the_iqm_and_its_interval(ax):
    scores = np.random.default_rng(0).normal(size=16)
    assert plot_curves({"a": [rows({1: 0, 2: score}) for score in scores]}, ax=ax) is ax
    estimate, *ends = bootstrap_interval(scores)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[1, 0], [2, estimate]])
    band = ax.collections[0].get_paths()[0].vertices
    np.testing.assert_allclose(np.unique(band[band[:, 0] == 2, 1]), ends, atol=0.06)


def test_seeds_are_interpolated_but_not_extended_and_the_shortfall_shows(ax):
    seeds = [[*rows({0: 0, 20: 20, 30: 30}), {"step": 25, "loss": 1.0}], rows({0: 2, 10: 30, 20: 40})]
    solid, dotted = plot_curves({"a": seeds}, ax=ax).lines
    np.testing.assert_array_equal(solid.get_xydata(), [[0, 1], [10, 20], [20, 30], [30, np.nan]])
    assert dotted.get_linestyle() == ":" and dotted.get_ydata()[-1] == 30
    assert legend(ax) == ["a (2 seeds, 1 missing at the end)", "without some seeds"]


def test_a_seed_without_numbers_is_counted_as_missing(ax):
    seeds = [rows({1: 1, 2: 1}), rows({1: 3, 2: None}), []]
    np.testing.assert_array_equal(curve(seeds, "return").seeds, [2, 1])
    plot_curves({"a": seeds, "b": [[]]}, ax=ax)
    assert legend(ax)[:2] == ["a (3 seeds, 2 missing at the end)", "b (1 seed, 1 missing at the end)"]


def test_a_long_log_is_thinned_and_keeps_its_ends():
    steps = curve([rows(dict.fromkeys(range(3000), 1.0))], "return").steps
    assert (len(steps), steps[0], steps[-1]) == (1000, 0, 2999)


def test_labels_stay_text_and_survive_a_second_call(ax):
    math = r"$\nonsense{$"
    plot_curves({"_private": [[{"step": 1, math: 1}]]}, metric=math, ax=ax)
    plot_curves({math: [[{"step": 1, math: 2}]]}, metric=math, ax=ax)
    ax.figure.draw_without_rendering()  # Raises if any text is parsed as mathematics.
    assert legend(ax) == ["_private (1 seed)", f"{math} (1 seed)"]


def test_many_groups_have_distinct_colors(ax):
    plot_curves({str(n): [rows({1: n, 2: n})] for n in range(12)}, ax=ax)
    assert len({tuple(line.get_color()) for line in ax.lines}) == 12


def test_profiles(ax):
    plot_profiles({"a": [[1, 2], [3, np.nan]]}, thresholds=[3, 0, 1.5], ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), [[0, 0.75], [1.5, 0.5], [3, 0]])
    assert legend(ax) == ["a (4 runs, 1 diverged)"]
    np.testing.assert_array_equal(plot_profiles({"b": [5, 5]}, ax=ax).lines[1].get_ydata()[[0, -1]], [1, 0])


def test_nothing_to_plot():
    with pytest.raises(UsageError, match="Did you mean 'return'"):
        plot_curves({"a": [rows({1: 1})]}, metric="retrun")
    with pytest.raises(UsageError, match="no metric is logged"):
        plot_curves({})
    with pytest.raises(UsageError, match="no score"):
        plot_profiles({"a": [np.nan]})


def test_missing_matplotlib_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(UsageError, match=r"\[plot\]"):
        plot_curves({"a": [rows({1: 1})]})
