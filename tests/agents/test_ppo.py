import jax
import numpy as np
import optax
import pytest

import jaxrl as rl
from tests.training.support import QUIET

TASK = "jaxrl/Pendulum-v1"
SMALL = {"hidden": (4, 4), "num_envs": 2, "horizon": 4, "epochs": 1, "minibatches": 1}


@pytest.mark.parametrize(("given", "layers"), [({}, 0), ({"layer_norm": True}, 2)])
@pytest.mark.parametrize("role", ["policy", "critic"])
def test_layer_norm_is_in_every_hidden_layer_when_asked_for(given, layers, role):
    params = rl.agents.ppo(TASK, **SMALL, **given).shapes[0].params[role]
    assert sum("layer_norm" in module for module in params) == layers


def test_the_rate_has_halved_at_halving_steps():
    """Adam's first step moves a weight with a large gradient by the learning rate. It is taken after 8 steps."""

    def weights(**given):
        run = rl.train(rl.agents.ppo(TASK, **SMALL, **given), TASK, steps=8, eval_every=0, **QUIET)
        return np.concatenate([np.ravel(x) for x in jax.tree.leaves(run.state.params)])

    start = weights(learning_rate=0.0, halving_steps=8)
    assert np.abs(weights(learning_rate=0.1, halving_steps=8) - start).max() == pytest.approx(0.05, rel=0.01)


def test_keywords_that_could_not_take_effect_are_refused():
    spaces, body = rl.make(TASK).spaces, rl.networks.MLP((4,))
    own = {"policy": rl.networks.stochastic_policy(spaces, body), "critic": rl.networks.state_value(spaces, body)}
    with pytest.raises(rl.UsageError, match=r"layer_norm.*your own"):
        rl.agents.ppo(TASK, layer_norm=True, **own)
    with pytest.raises(rl.UsageError, match=r"halving_steps.*optimizer"):
        rl.agents.ppo(TASK, halving_steps=8, optimizer=optax.sgd(0.1))
