"""Networks and batches written out by hand, so that a test can state the numbers that an objective sees."""

import distrax
import haiku as hk
import jax
import numpy as np

from jaxrl.core.network import Network
from jaxrl.core.transition import Transition

KEY = jax.random.key(0)


def floats(x):
    return np.asarray(x, np.float32)


def close(actual, expected, atol=1e-5):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=atol)


def table(name, fn=lambda own, *inputs: own, members=None):
    """A network that computes `fn(params[name], *inputs)`; by default it returns its parameters."""

    def apply(own, state, key, *inputs):
        return fn(own, *inputs), state

    return Network(name, hk.TransformedWithState(None, apply), members)


class Stated(distrax.Distribution):
    """A one-dimensional policy that always draws 0, and gives every action the stated log-probability."""

    event_shape = (1,)

    def __init__(self, log_prob):
        self.stated = log_prob

    def _sample_n(self, key, n):
        return jax.numpy.zeros((n, *self.stated.shape, 1))

    def log_prob(self, value):
        return self.stated + 0 * value[..., 0]


STATED = table("policy", lambda log_prob, obs: Stated(log_prob))
CATEGORICAL = table("policy", lambda logits, obs: distrax.Categorical(logits))
CRITIC, TARGET = table("critic"), table("target")
TWO_CRITICS, TWO_TARGETS = table("critic", members=2), table("target", members=2)


def batch_of(*shape, **given):
    """Zeros of this batch shape, but for the fields and extras that are given."""
    vectors, flags = np.zeros((*shape, 1), np.float32), np.zeros(shape, bool)
    fields = {"obs": vectors, "action": vectors, "reward": floats(flags), "next_obs": vectors}
    fields |= {"terminated": flags, "truncated": flags}
    given = {name: np.asarray(x) if isinstance(x, list) else x for name, x in given.items()}
    return Transition(**{name: given.pop(name, x) for name, x in fields.items()}, extras=given)


def run(objective, batch, *, key=KEY, state=None, **params):
    """The loss, its report and its gradient. Lists among `params` are arrays."""
    params = {name: floats(x) if isinstance(x, list) else x for name, x in params.items()}
    (loss, aux), grads = jax.jit(jax.value_and_grad(objective, has_aux=True))(params, batch, key, state)
    return jax.device_get((loss, aux, grads))


def all_finite(tree):
    return all(np.isfinite(x).all() for x in jax.tree.leaves(tree))


def optimized(fn):
    """`jit` for the few tests that are bound by arithmetic and not by compilation."""
    return jax.jit(fn, compiler_options={"xla_backend_optimization_level": 2})
