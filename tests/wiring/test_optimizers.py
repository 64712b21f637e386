import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import wiring


@pytest.mark.parametrize(("step", "share"), [(0, 1), (50, 0.5), (100, 0.05), (10**9, 0.05)])
def test_the_rate_falls_to_a_floor_and_never_to_zero(step, share):
    optimizer, params = wiring.optimizer(wiring.Common(learning_rate=1.0, decay_steps=100)), jnp.zeros(2)
    update, _ = optimizer.update(jnp.ones(2), optimizer.init(params), params, step=jnp.uint32(step))
    np.testing.assert_allclose(update, -share, rtol=1e-4)  # Adam's first update is as large as its rate.
