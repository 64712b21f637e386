import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import wiring

PARAMS = {"policy": {"w": jnp.zeros(2)}, "alpha": jnp.zeros(())}
GRADS = {"policy": {"w": jnp.ones(2)}, "alpha": jnp.ones(())}


def first_step(step, *, decay_steps=0, **options):
    """Adam's first update is as large as its rate, so this is the share of the rate that each network gets."""
    optimizer = wiring.optimizer(wiring.Common(learning_rate=1.0, decay_steps=decay_steps), **options)
    updates, _ = optimizer.update(GRADS, optimizer.init(PARAMS), PARAMS, step=jnp.uint32(step))
    return -updates["policy"]["w"][0], -updates["alpha"]


@pytest.mark.parametrize(("step", "share"), [(0, 1), (50, 0.5), (100, 0.05), (10**9, 0.05)])
def test_the_rate_falls_to_a_floor_and_never_to_zero(step, share):
    np.testing.assert_allclose(first_step(step, decay_steps=100), share, rtol=1e-4)


def test_one_network_can_learn_faster():
    np.testing.assert_allclose(first_step(100, halving_steps=100, faster={"alpha": 8}), (0.5, 4), rtol=1e-4)
