"""A network's convolutions against the same Haiku function run bare, which has JAX's own."""

import re

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl as rl
from jaxrl.bench.flops import matmul_flops
from jaxrl.cpu import platform
from jaxrl.networks import fast_convolutions

KEY = jax.random.key(0)
IMAGES = (2, 9, 8, 4)
MASK = np.arange(3 * 3 * 4 * 2).reshape(3, 3, 4, 2) % 3 > 0
LAYERS = {
    "same": (lambda: hk.Conv2D(3, (3, 2), (2, 1)), IMAGES),
    "valid, pixels left over": (lambda: hk.Conv2D(3, 4, 3, padding="VALID", with_bias=False), IMAGES),
    "uneven padding": (lambda: hk.Conv2D(3, 4, 2, padding=[(0, 1), (3, 1)]), IMAGES),
    "dilated and masked": (lambda: hk.Conv2D(2, 3, rate=2, mask=MASK), IMAGES),
    "grouped, channels first": (lambda: hk.Conv2D(6, 3, feature_group_count=3, data_format="NCHW"), IMAGES),
    "depthwise": (lambda: hk.DepthwiseConv2D(2, 3), IMAGES),
    "separable": (lambda: hk.SeparableDepthwiseConv2D(2, 3), IMAGES),
    "transposed": (lambda: hk.Conv2DTranspose(3, 3, 2), IMAGES),
    "1d, unbatched": (lambda: hk.Conv1D(3, 3), (7, 2)),
    "3d": (lambda: hk.Conv3D(2, 2), (2, 3, 4, 5, 2)),
}


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def like(shapes):
    return jax.tree.map(lambda x: 0.3 * noise(*x.shape), shapes)


def assert_close(actual, expected):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, rtol=1e-4, atol=1e-4, strict=True), actual, expected)


def derivatives(function):
    """The value and the derivatives of both modes, computed inside a loop."""

    def each(inputs):
        value, pull = jax.vjp(function, *inputs)
        return value, pull(jnp.sin(value)), jax.jvp(function, inputs, jax.tree.map(jnp.cos, inputs))[1]

    return jax.jit(lambda *inputs: jax.lax.map(each, jax.tree.map(lambda x: jnp.stack([x, -x]), inputs)))


def slow_convolutions(text):
    """Those of a compiled program that XLA's fast kernels do not take. It must have some convolution."""
    layouts = re.findall(r" convolution\(.*dim_labels=([\w>-]+)", text)
    assert layouts
    return [layout for layout in layouts if not re.fullmatch(r"b(0|01|012)f_\1io->b\1f", layout)]


def assert_same_and_fast(function, plain, *inputs):
    compiled = derivatives(function).lower(*inputs).compile()
    assert_close(compiled(*inputs), derivatives(plain)(*inputs))
    assert not slow_convolutions(compiled.as_text())


@pytest.mark.parametrize(("layer", "shape"), LAYERS.values(), ids=LAYERS)
def test_a_layer_has_the_plain_values_and_derivatives_in_the_fast_layout(layer, shape):
    network, plain = rl.Network("n", lambda x: layer()(x)), hk.transform(lambda x: layer()(x))
    params = like(jax.eval_shape(plain.init, KEY, x := noise(*shape)))
    assert_same_and_fast(lambda p, x: network({"n": p}, x), lambda p, x: plain.apply(p, None, x), params, x)


def two_layers(x):
    return hk.Conv2D(2, 2)(jnp.tanh(hk.Conv2D(3, 3, 2)(x)))


def test_an_ensemble_under_a_further_vmap_in_bfloat16():
    network, plain = rl.Network("n", two_layers, 2, precision="bfloat16"), hk.transform(two_layers)
    params, x = like(jax.eval_shape(network.init, KEY, noise(*IMAGES))), noise(3, *IMAGES)
    members = jax.vmap(lambda p, x: plain.apply(p["n"], None, x), (0, None))
    assert_same_and_fast(jax.vmap(network, (None, 0)), jax.vmap(members, (None, 0)), params, x)


def test_second_derivatives():
    network, plain = rl.Network("n", two_layers), hk.transform(two_layers)
    params = like(jax.eval_shape(plain.init, KEY, x := noise(*IMAGES)))

    def slope(function):
        return jax.grad(lambda x, params: jnp.sin(function(params, x)).sum())

    fast, slow = slope(lambda p, x: network({"n": p}, x)), slope(lambda p, x: plain.apply(p, None, x))
    assert_same_and_fast(fast, slow, x, params)


def test_a_function_of_another_library():
    def plain(x, w):
        return jax.vmap(lambda x: jax.lax.conv(x[None], w, (1, 2), "SAME"))(x)

    assert_same_and_fast(fast_convolutions(plain), plain, noise(*IMAGES), noise(2, 9, 3, 3))


def test_gradients_are_summed_over_devices_under_shard_map():
    network, plain = rl.Network("n", two_layers), hk.transform(two_layers)
    params = like(jax.eval_shape(plain.init, KEY, x := noise(*IMAGES)))
    mesh, whole, split = jax.sharding.Mesh(jax.devices()[:2], ("d",)), jax.P(), jax.P("d")
    gradient = jax.grad(lambda p, x: jax.lax.psum(network({"n": p}, x).sum(), "d"))
    spread = jax.jit(jax.shard_map(gradient, mesh=mesh, in_specs=(whole, split), out_specs=whole))
    assert_close(spread(params, x), jax.jit(jax.grad(lambda p: plain.apply(p, None, x).sum()))(params))


def noisy_weights():
    return hk.custom_getter(lambda get, w, context: get(w) + jax.random.normal(hk.next_rng_key(), w.shape))


def recorded_outputs():
    def record(call, args, kwargs, context):
        y = call(*args, **kwargs)
        if context.method_name == "__call__":
            hk.set_state("output", y)
        return y

    return hk.intercept_methods(record)


@pytest.mark.parametrize("hook", [noisy_weights, recorded_outputs])
def test_haiku_hooks_may_have_side_effects(hook):
    def function(x):
        with hook():
            return two_layers(x)

    plain, x = hk.transform_with_state(function), noise(*IMAGES)
    params, state = like(jax.eval_shape(plain.init, KEY, x))
    forward = jax.jit(
        lambda: rl.Network("n", function).forward({"n": params}, {"n": state}, KEY, (x,), is_training=True)
    )
    assert_close(forward(), jax.jit(plain.apply)(params, state, KEY, x))


def test_accelerators_and_exports_get_the_plain_convolutions():
    network, plain = rl.Network("n", two_layers), hk.transform(two_layers)
    params = jax.eval_shape(plain.init, KEY, x := noise(*IMAGES))

    def layouts(function, target):
        text = derivatives(function).trace(params, x).lower(lowering_platforms=(target,)).as_text()
        return set(re.findall(r"dim_numbers = (\S.*?), window", text))

    expected = layouts(lambda p, x: plain.apply(p, None, x), "cuda")
    assert len(expected) == 3 and layouts(lambda p, x: network({"n": p}, x), "cuda") == expected
    with platform.portable():
        assert layouts(lambda p, x: network({"n": p}, x), "cpu") == expected


def test_a_pixel_agent_trains_with_fast_convolutions_only():
    env = rl.make("jaxrl/Catch-v0")
    agent = rl.agents.dqn(env, capacity=64, batch_size=8, hidden=(8,))
    assert not slow_convolutions(jax.jit(agent.update).lower(*agent.shapes, KEY).compile().as_text())


def test_their_flops_are_counted():
    def convolve(x, w):
        return jax.lax.conv(x, w, (1, 1), "VALID")

    assert matmul_flops(fast_convolutions(convolve), noise(1, 2, 4, 4), noise(5, 2, 3, 3)) == 2 * (5 * 2 * 2) * (
        2 * 3 * 3
    )
