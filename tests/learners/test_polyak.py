import jax
import numpy as np
import optax

import jaxrl as rl
from tests.learners.support import KEY, X, close, counter, learn


def test_the_target_moves_by_tau():
    params = {"x": np.array([1.0, 0.0]), "target": np.array([0.0, 2.0])}
    train_state, _ = rl.Polyak(X, X.renamed("target"), tau=0.005).update(rl.TrainState(params), counter(1), KEY)
    close(train_state.params["target"], [0.005, 1.99])


def test_a_batch_norm_target_with_tau_1_agrees_with_its_critic():
    critic = rl.Network(
        "critic", lambda obs, is_training: rl.networks.MLP((4,), batch_norm=True)(obs, is_training)[:, 0]
    )
    target, obs = critic.renamed("target"), np.linspace(98, 102, 8, dtype=np.float32)[:, None]
    params, state = jax.jit(critic.init_with_state)(KEY, obs)
    batch = counter(8, value_target=1)[:, 0].replace(obs=obs)
    learner = rl.Chain(rl.Minimize(rl.ValueLoss(critic), optax.sgd(0.1)), rl.Polyak(critic, target, tau=1.0))
    after, _ = learn(learner, batch, batch, params=params, state=state)
    online, copied = jax.jit(lambda: [net(after.params, obs, state=after.state) for net in (critic, target)])()
    close(copied, online)
    assert 0.1 < np.std(online) < 2  # With the statistics it started from, it would be in the thousands.
    assert after.state["target"]["batch_norm/~/mean_ema"]["counter"].dtype == np.int32
