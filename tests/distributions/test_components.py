import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.distributions.components import component_entropies, component_log_probs
from jaxrl.distributions.normal import SquashedNormal, diagonal_normal
from jaxrl.errors import UsageError
from tests.objectives.tables import KEY, close, floats

LOG_2, LOG_3, PEAK = np.log(2), np.log(3), -0.5 * np.log(2 * np.pi)


def test_components_of_a_composite_action_in_sorted_order():
    @jax.jit
    def components(action):
        grid = distrax.Independent(distrax.Categorical(jnp.zeros((1, 2, 2, 2))), 2)
        move, tool = diagonal_normal(jnp.zeros((1, 2)), floats([1, 2])), distrax.Categorical(jnp.zeros((1, 3)))
        pi = distrax.Joint({"tool": tool, "move": move, "grid": grid})
        return component_log_probs(pi, action), component_entropies(pi), pi.log_prob(action)

    action = {"tool": np.array([2]), "move": floats([[1, 0]]), "grid": np.ones((1, 2, 2), int)}
    log_probs, entropies, joint = components(action)
    close(log_probs, [[-LOG_2] * 4 + [PEAK - 0.5, PEAK - LOG_2, -LOG_3]])
    close(entropies, [[LOG_2] * 4 + [0.5 - PEAK, 0.5 - PEAK + LOG_2, LOG_3]])
    close(np.sum(log_probs, -1), joint)


def test_sampled_entropy_is_unbiased():
    u = np.linspace(-10, 10, 4001)
    expected = 0.5 - PEAK + np.trapezoid(np.exp(PEAK - u**2 / 2) * -2 * np.log(np.cosh(u)), u)

    @jax.jit
    def estimate(loc):
        generic = distrax.Transformed(distrax.Normal(loc[:, 0], 1.0), distrax.Tanh())
        return component_entropies(distrax.Joint((SquashedNormal(loc, 1.0), generic)), KEY).mean(0)

    close(estimate(np.zeros((20_000, 2), np.float32)), [expected] * 3, atol=0.02)


def test_a_squashed_normal_has_a_component_per_dimension_and_needs_a_key():
    pi = SquashedNormal(floats([[0, 0]]), floats([1, 2]))
    close(jax.jit(component_log_probs)(pi, floats([[0, 0]])), [[PEAK, PEAK - LOG_2]])
    with pytest.raises(UsageError, match="Pass a key"):
        component_entropies(pi)
