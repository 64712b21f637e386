import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl as rl
from jaxrl.core.spaces import Range, Spaces
from tests.learners.support import KEY, Pull, X, close, counter, x_of

UNIT = Range(-np.ones(1), np.ones(1))


class Timer(rl.Actor):
    """Acts with `x`, and carries one more than it was given."""

    width: int = 1

    def initial_carry(self, n):
        return jnp.zeros((n, 2))

    def act(self, apply, step, obs, carry, key, *, greedy):
        return jnp.full((len(obs), self.width), apply.frozen(X)), carry + 1, {"clock": jnp.full(len(obs), step)}


def build(**changes):
    learner = rl.Minimize(Pull(), optax.sgd(0.5))
    fields = {"networks": [(X,)], "actor": Timer(), "learner": learner, "num_envs": 2, "horizon": 3}
    return rl.Agent(spaces=Spaces(UNIT, UNIT), **fields | changes)


def test_an_update_advances_the_clock_and_changes_the_action():
    agent = build()
    train_state, metrics = agent.update(agent.init(KEY), counter(3, 2, reward=1), KEY)
    close([train_state.step, x_of(train_state), metrics["pull/loss"]], [6, 0.5, 0.5])
    weights = train_state.params, train_state.state, train_state.step
    action, carry, extras = agent.act(*weights, np.zeros((2, 1)), agent.initial_carry(2), KEY)
    close([action[:, 0], extras["clock"]], [[0.5, 0.5], [6, 6]])
    close(agent.reset_carry(carry, np.array([True, False])), [[0, 0], [1, 1]])


def test_shapes_include_the_extras_that_the_actor_records():
    trajectory = build().shapes[1]
    assert jax.tree.map(jnp.shape, [trajectory.action, trajectory.extras]) == [(3, 2, 1), {"clock": (3, 2)}]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"networks": [(X,), (X,)]}, "named 'x'"),
        ({"actor": Timer(2)}, r"shape \(2, 2\); expected \(2, 1\)"),
        ({"horizon": 2**20, "num_envs": 2**20}, "TB for a rollout"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(rl.UsageError, match=message):
        build(**changes).init(KEY)
