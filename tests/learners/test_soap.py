import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxrl as rl


def steps(optimizer, grads):
    """The update for each of the stacked gradients in turn, and the last state."""
    state = optimizer.init(jax.tree.map(lambda x: x[0], grads))
    state, updates = jax.lax.scan(lambda state, g: optimizer.update(g, state)[::-1], state, grads)
    return updates, state


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def by_hand(grads, rate, period):
    """In float64. The first moment stays in the original coordinates, as the paper has it."""
    covariances, bases = [np.zeros((n, n)) for n in grads.shape[1:]], [np.eye(n) for n in grads.shape[1:]]
    m = v = 0
    for t, g in enumerate(np.float64(grads), 1):
        a, b = bases
        m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * (a.T @ g @ b) ** 2
        yield -rate * a @ ((a.T @ m @ b) / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.99**t)) + 1e-8)) @ b.T
        if t <= 3 or t % period == 0:
            for i, outer in enumerate([g @ g.T, g.T @ g]):
                covariances[i] = 0.9 * covariances[i] + 0.1 * outer / np.sum(g**2)
                moved = covariances[i] @ bases[i]
                bases[i] = np.linalg.qr(moved[:, np.argsort(-np.diag(bases[i].T @ moved))])[0]
            v = (bases[0].T @ a) ** 2 @ v @ (b.T @ bases[1]) ** 2


def test_it_takes_the_steps_of_a_reference_in_numpy():
    grads = normal(12, 4, 3)
    np.testing.assert_allclose(steps(rl.SOAP(0.1, period=5), grads)[0], list(by_hand(grads, 0.1, 5)), atol=2e-4)


def test_what_is_not_rotated_gets_adam_with_the_same_schedule():
    grads, rate = {"number": normal(6), "vector": normal(6, 3), "wide": normal(6, 5, 6)}, lambda t: 0.1 / (1 + t)
    found, expected = steps(rl.SOAP(rate, max_size=4), grads)[0], steps(optax.adam(rate, b2=0.99), grads)[0]
    for name in grads:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-5)


def test_members_step_as_they_would_alone_and_a_convolution_as_a_matrix():
    grads = {"w": normal(6, 2, 2, 2, 3), "b": normal(6, 2, 3, seed=1)}
    stacked = steps(rl.SOAP(0.1).for_ensembles(["critic"]), {"critic": grads})[0]["critic"]
    alone = steps(rl.SOAP(0.1), {"w": grads["w"][:, 1].reshape(6, 4, 3), "b": grads["b"][:, 1]})[0]
    np.testing.assert_allclose(stacked["w"][:, 1].reshape(6, 4, 3), alone["w"], atol=1e-4)
    np.testing.assert_allclose(stacked["b"][:, 1], alone["b"], atol=1e-6)


def test_without_a_gradient_nothing_moves_and_the_bases_stay_orthogonal():
    updates, state = steps(rl.SOAP(0.1), np.zeros((4, 3, 2), np.float32))
    assert not np.any(updates)
    np.testing.assert_allclose(np.abs(state.sides["rows"].basis), np.eye(3), atol=1e-6)


def test_it_fits_correlated_inputs_that_hold_adam_back():
    """The labels are noisy, since it is the gradients' noise that shows the curvature."""
    mixing = np.logspace(0, -2, 16, dtype=np.float32)[:, None] * np.linalg.qr(normal(16, 16, seed=1))[0]
    batches, best = (normal(1500, 64, 16) @ mixing, 0.1 * normal(1500, 64, 8, seed=3)), 0.3 * normal(16, 8, seed=2)

    def error(optimizer):
        def step(held, batch):
            (w, state), (x, noise) = held, batch
            update, state = optimizer.update(x.T @ (x @ (w - best) + noise), state)
            return (w + update, state), None

        (w, _), _ = jax.lax.scan(step, (w := jnp.zeros((16, 8)), optimizer.init(w)), batches)
        return np.abs(w - best).mean()

    assert error(rl.SOAP(0.003)) < 0.5 * error(optax.adam(0.003, b2=0.99))


def test_a_recipe_rotates_each_critic_apart():
    agent = rl.agents.sac(rl.make("jaxrl/Pendulum-v1"), hidden=(5,), critics=3, soap=True)
    slots = jax.eval_shape(agent.init, jax.random.key(0)).slots
    bases = [x.shape for path, x in jax.tree.leaves_with_path(slots) if "basis" in str(path) and "critic" in str(path)]
    assert sorted(bases) == [(3, 4, 4), (3, 5, 5), (3, 5, 5)]


def test_a_bad_period_is_refused():
    with pytest.raises(rl.UsageError, match="period"):
        rl.SOAP(0.1, period=0)


def test_params_in_bfloat16_take_the_steps_of_float32():
    grads = jnp.asarray(normal(6, 4, 3), jnp.bfloat16)
    narrow, wide = (steps(rl.SOAP(0.1), x)[0] for x in (grads, grads.astype(jnp.float32)))
    assert narrow.dtype == jnp.bfloat16
    np.testing.assert_allclose(narrow.astype(jnp.float32), wide, atol=1e-3)


@pytest.mark.parametrize("bad", [{"learning_rate": -1.0}, {"learning_rate": "a"}, {"learning_rate": None}, {"b2": 1.0}])
def test_a_bad_field_is_named(bad):
    with pytest.raises(rl.UsageError, match=f"SOAP got {next(iter(bad))}="):
        rl.SOAP(**{"learning_rate": 0.1} | bad)
