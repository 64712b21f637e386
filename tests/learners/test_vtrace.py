import distrax
import jax
import jax.numpy as jnp
import numpy as np

import jaxrl as rl


class Show(rl.Learner):
    def update(self, train_state, batch, key):
        return train_state, rl.Aux(per_sample=batch.extras)


def test_worked_example_with_a_truncation_and_a_termination():
    critic = rl.Network("critic", lambda obs: obs)
    policy = rl.Network("policy", lambda obs: distrax.Categorical(probs=jnp.tile(jnp.array([0.7, 0.3]), (len(obs), 1))))
    batch = rl.Transition(
        obs=np.array([0.5, 0.4, 0.3, 0.2]),
        action=np.ones(4, int),
        reward=np.ones(4),
        next_obs=np.array([0.4, 2.0, 0.2, 9.0]),
        terminated=np.arange(4) == 3,
        truncated=np.arange(4) == 1,
        extras={"log_prob": np.log(0.3 / np.array([2.0, 0.5, 0.8, 1.5]))},
    )[:, None]
    learner, state = rl.VTrace(critic, Show(), policy=policy, gamma=0.9), rl.TrainState({"critic": {}, "policy": {}})
    extras = jax.jit(learner.update)(state, batch, jax.random.key(0))[1].per_sample
    np.testing.assert_allclose(extras["value_target"][:, 0], [2.44, 1.6, 1.58, 1.0], rtol=1e-5)
    np.testing.assert_allclose(extras["advantage"][:, 0], [1.94, 1.2, 1.28, 0.8], rtol=1e-5)
