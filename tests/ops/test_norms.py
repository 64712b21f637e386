import jax
import numpy as np
import optax
import pytest

import jaxrl as rl
from jaxrl.ops.norms import squared_norm

GRADS = {"policy": {"w": np.full((200, 100), 0.01, np.float32), "b": np.ones(3, np.float32)}, "alpha": np.float32(2)}


def test_small_and_large_leaves_all_count():
    assert squared_norm(GRADS) == pytest.approx(2 + 3 + 4, rel=1e-4)
    assert squared_norm({}) == 0


@pytest.mark.parametrize("limit", [1.0, 10.0])
def test_a_recipe_clips_as_optax_does(limit):
    ours = rl.wiring.optimizer(rl.agents.ppo.settings(max_grad_norm=limit, learning_rate=0.1))
    theirs = optax.chain(optax.clip_by_global_norm(limit), optax.adam(0.1), optax.identity())
    found, expected = (jax.jit(x.update)(GRADS, x.init(GRADS), GRADS) for x in (ours, theirs))
    assert jax.tree.structure(found) == jax.tree.structure(expected)  # So checkpoints hold the same state.
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=1e-4), found, expected)
