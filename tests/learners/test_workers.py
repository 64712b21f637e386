import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl as rl

X = rl.Scalar("x", 1.0, positive=False)
GOALS = np.array([4.0, -2.0, 7.0])
SGD = optax.sgd(0.1)


class Pull(rl.Objective):
    """Its gradient is `x` minus the mean reward."""

    def per_sample(self, apply, batch, key):
        return (apply(X) - batch.reward) ** 2 / 2, {"noise": jax.random.normal(key, (1, 2))}


def start(learner):
    reward, no = jnp.tile(np.repeat(GOALS, 2), (3, 1)), jnp.zeros((3, 6), bool)
    batch = rl.Transition(reward, reward, reward, reward, no, no)
    return learner.init(rl.TrainState(X.init() | {"untrained": jnp.array(5.0)}), batch), batch


def by_hand(rounds, rule, lag, refetch):
    x, version, waiting, held = 1.0, 0, [], [(1.0, 0)] * 3
    for turn in range(1, rounds + 1):
        for worker, (local, tag) in enumerate([(x, version)] * 3 if refetch else list(held)):
            g = local - GOALS[worker]
            if rule != "average":
                x, version = x - 0.1 * (g + 0.05 * g * g * (x - local) * (rule == "compensate")), version + 1
            elif tag == version and len(waiting := [*waiting, g]) == 4:
                x, version, waiting = x - 0.1 * np.mean(waiting), version + 1, []
            if turn % (lag + 1) == 0:
                held[worker] = x, version
    return x, [local for local, _ in held]


@pytest.mark.parametrize(
    ("rule", "lag", "refetch"),
    [("arrival", 0, False), ("average", 0, False), ("compensate", 2, False), ("compensate", 1, True)],
)
def test_workers_equal_a_queue_played_by_hand(rule, lag, refetch):
    learner = rl.Workers(
        rl.Gradient(Pull()), rl.ParameterServer(SGD, rule=rule), num_workers=3, lag=lag, refetch=refetch
    )
    (state, batch), update = start(learner), jax.jit(learner.update)
    for _ in range(7):
        state, aux = update(state, batch, jax.random.key(0))
    x, held = by_hand(7, rule, lag, refetch)
    np.testing.assert_allclose(X(state.params), x, rtol=1e-5)
    np.testing.assert_allclose(jax.tree.leaves(state.state["workers"]["x"])[0], held, rtol=1e-5)
    assert state.params["untrained"] == 5
    assert len(np.unique(aux.metrics["pull/noise"])) == 6
    if rule == "arrival":
        assert (aux.metrics["server/staleness"], aux.metrics["server/accepted"]) == (2, 1)


def test_bad_input():
    server = rl.ParameterServer(SGD)
    with pytest.raises(rl.UsageError, match="4 workers cannot share"):
        start(rl.Workers(rl.Gradient(Pull()), server, num_workers=4))
    with pytest.raises(rl.UsageError, match="End it in Gradient"):
        start(rl.Workers(rl.Minimize(Pull(), SGD), server, num_workers=3))
    with pytest.raises(rl.UsageError, match="num_workers=0"):
        rl.Workers(rl.Gradient(Pull()), server, num_workers=0)
