import distrax
import numpy as np
import pytest

import jaxrl as rl

OBS = np.array([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], np.float32)
PLAIN, NEGATED = rl.Network("plain", lambda obs: obs), rl.Network("negated", lambda obs: -obs)


def apply(network, *inputs):
    return network({network.name: {}}, *inputs)


def test_integer_actions_pick_from_each_critics_row():
    np.testing.assert_array_equal(rl.q_values(apply, [PLAIN, NEGATED], OBS, np.array([2, 0])), [[3, 4], [-3, -4]])


def test_integer_actions_of_another_shape_are_refused():
    with pytest.raises(rl.UsageError, match=r"needs integers \(2,\)"):
        rl.q_values(apply, PLAIN, OBS, np.array([[2], [0]]))


def test_a_distribution_counts_as_its_mean_and_needs_one():
    class Histogram(distrax.Categorical):
        def mean(self):
            return self.probs @ np.array([-6.0, 0.0, 30.0])

    def value(kind):
        return rl.q_values(apply, rl.Network("critic", lambda obs, action: kind(probs=obs)), OBS, OBS)

    np.testing.assert_allclose(value(Histogram), [[84 / 6, 156 / 15]], rtol=1e-6)
    with pytest.raises(rl.UsageError, match=r"'critic' returned a Categorical, which has no mean.*define mean"):
        value(distrax.Categorical)
