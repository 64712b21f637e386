"""`rl.jit` does all that `jax.jit` does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxrl as rl

X = np.random.default_rng(0).standard_normal((48, 48), np.float32) / 7


def energy(x, power=2):
    return jnp.sum(jnp.tanh(x @ x) ** power)


@pytest.mark.parametrize("transform", [lambda f: f, jax.grad, jax.jit, lambda f: lambda x: jax.vmap(f)(x[None])])
def test_it_equals_jit_alone_and_under_a_transformation(transform):
    np.testing.assert_allclose(transform(rl.jit(energy))(X), transform(jax.jit(energy))(X), atol=1e-4, rtol=1e-5)


def test_static_and_donated_arguments_keywords_and_methods():
    class Model:
        @rl.jit
        def __call__(self, x):
            return x + 1

    jax.tree_util.register_static(Model)
    step = rl.jit(lambda x, *, power: (x + energy(x, power), None), static_argnames="power", donate_argnums=0)
    for power in (2, 3):
        y, nothing = step(x := jnp.array(X), power=power)
        np.testing.assert_allclose(y, X + energy(X, power), atol=1e-3)
        assert x.is_deleted() and nothing is None
    assert Model()(1) == 2


def test_it_traces_once_and_not_at_all_without_jit():
    seen = []
    step = rl.jit(lambda x: seen.append(type(x)) or x @ x)
    step(X), step(X + 1)
    with jax.disable_jit():
        step(X)
    assert len(seen) == 2 and seen[1] is np.ndarray


def test_arrays_on_several_devices_stay_there():
    if jax.device_count() < 2:
        pytest.skip("needs 2 devices")
    rows = NamedSharding(Mesh(np.array(jax.devices()[:2]), ("rows",)), PartitionSpec("rows"))
    x, layer = jax.device_put(X, rows), rl.jit(lambda x: x @ X)
    assert "@jaxrl_" not in layer.lower(x).as_text()
    assert layer(x).sharding.is_equivalent_to(rows, 2)
    np.testing.assert_allclose(layer(x), X @ X, atol=1e-5)


def test_an_operation_that_jax_defines_by_others():
    def function(x):
        return jnp.searchsorted(jnp.sort(x[0]), 0.1), jnp.nonzero(x[0] > 0, size=3), x @ x

    for ours, theirs in zip(*map(jax.tree.leaves, (rl.jit(function)(X), function(X))), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_it_is_a_decorator_with_options_and_has_the_methods_of_jit():
    @rl.jit(static_argnums=1)
    def scaled(x, by):
        return x * by * scale

    scale = 1
    assert scaled.eval_shape(X, 2).shape == scaled.trace(X, 2).out_info.shape == X.shape and scaled(1, 2) == 2
    scale = 3
    scaled.clear_cache()
    assert scaled(1, 2) == 6


def test_references_are_changed_in_place():
    def square(total):
        own = jax.new_ref(total[...])
        own[...] @= X
        total[...] = own[...]

    total = jax.new_ref(jnp.array(X))
    rl.jit(square)(total)
    rl.jit(lambda: square(total))()
    np.testing.assert_allclose(total[...], X @ X @ X, atol=1e-5)


def test_debug_nans_names_the_operation():
    with jax.debug_nans(), pytest.raises(FloatingPointError, match="in log"):
        rl.jit(lambda x: jnp.log(x @ x))(X)
