"""Statistics over seeds, plots and tables. They take plain arrays and rows, and need only NumPy."""

from jaxrl.analysis.plots import plot_curves, plot_profiles
from jaxrl.analysis.rows import tidy
from jaxrl.analysis.statistics import Interval, bootstrap_interval, iqm, performance_profile, probability_of_improvement
from jaxrl.names import public_names

__all__ = public_names(globals())
