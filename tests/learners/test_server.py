import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl as rl


def play(server, submissions, state=None):
    """Submits `(gradient, version)` pairs. Returns the params, version and verdict after each."""
    state, submit, seen = state or server.init(jnp.array(1.0)), jax.jit(rl.ParameterServer.submit), []
    for grad, version in submissions:
        state, accepted = submit(server, state, jnp.array(grad), np.uint32(version))
        seen.append([float(x) for x in (*server.fetch(state), accepted)])
    return np.array(seen)


@pytest.mark.parametrize(
    ("optimizer", "grad"),
    [(optax.sgd(1.0), 0.5), (optax.chain(optax.add_decayed_weights(0.5), optax.sgd(1.0)), 0.0)],
    ids=["gradient", "decay of the local params"],
)
def test_a_local_update_is_added_to_the_global_params(optimizer, grad):
    local, shared, grad = jnp.array([1.0]), jnp.array([3.0]), jnp.array([grad])
    params, _ = rl.global_local_step(optimizer, grad, optimizer.init(shared), local_params=local, global_params=shared)
    assert params == 2.5
    server = rl.ParameterServer(optimizer)
    assert server.submit(server.init(shared), grad, 0, local_params=local)[0].params == 2.5


def test_arrival_applies_any_gradient_with_one_optimizer_state():
    seen = play(rl.ParameterServer(optax.sgd(1.0, momentum=0.5)), [(1.0, 0), (2.0, 0)])
    np.testing.assert_allclose(seen, [[0, 1, True], [-2.5, 2, True]])


def test_average_waits_for_four_current_gradients():
    submissions = [(1.0, 0), (2.0, 0), (3.0, 0), (6.0, 0), (np.nan, 0), *[(1.0, 1)] * 4]
    seen = play(rl.ParameterServer(optax.sgd(1.0), rule="average"), submissions)
    expected = [*[[1, 0, True]] * 3, [-2, 1, True], [-2, 1, False], *[[-2, 1, True]] * 3, [-3, 2, True]]
    np.testing.assert_allclose(seen, expected)


@pytest.mark.parametrize("first", [0, 2**32 - 9], ids=["fresh", "as the version wraps"])
def test_compensation_follows_the_formula_over_twenty_versions(first):
    rng, past, submissions, expected = np.random.default_rng(0), [1.0], [], []
    for age in [*(rng.integers(min(n, 19) + 1) for n in range(45)), 19, 20, -1, 3]:
        g = float(rng.normal(1.0))
        submissions.append((g, (first + len(past) - 1 - int(age)) % 2**32))
        if 0 <= age < 20:
            past.append(past[-1] - 0.1 * (g + 0.05 * g * g * (past[-1] - past[-1 - age])))
        expected.append([past[-1], 0 <= age < 20])
    server = rl.ParameterServer(optax.sgd(0.1), rule="compensate")
    seen = play(server, submissions, server.init(jnp.array(1.0)).replace(version=jnp.uint32(first)))
    np.testing.assert_allclose(seen[:, [0, 2]], expected, atol=1e-5)


def test_bad_input():
    sgd, params = optax.sgd(1.0), {"w": np.zeros(3)}
    with pytest.raises(rl.UsageError, match=r"'w'.*local params have \(1,\).*\(3,\)"):
        rl.global_local_step(sgd, params, sgd.init(params), local_params={"w": np.zeros(1)}, global_params=params)
    server = rl.ParameterServer(sgd, rule="average")
    with pytest.raises(rl.UsageError, match="gradients have nothing"):
        server.submit(server.init(params), {}, 0)
    with pytest.raises(rl.UsageError, match="Did you mean 'average'"):
        rl.ParameterServer(sgd, rule="averaging")
    with pytest.raises(rl.UsageError, match="history"):
        rl.ParameterServer(sgd, history=0)
