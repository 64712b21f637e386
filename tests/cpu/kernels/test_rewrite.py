"""Whole programs with kernels against the same in plain JAX, and how much of each was replaced."""

import functools
import itertools
import logging

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax import lax

import jaxrl as rl
from jaxrl.cpu import work
from jaxrl.cpu.kernels.sharing import sharing
from jaxrl.networks.matmul import matmul
from jaxrl.training import rollouts
from tests.cpu.kernels.support import FEATURES, machine_for, normal, rewritten
from tests.training.support import jitted_chunk

exhaustive = functools.partial(pytest.param, marks=pytest.mark.exhaustive)


def check(function, *arguments, machine=None, tolerance=2e-5, left=0):
    """Returns the kernels. `left` is how many heavy products XLA must keep."""
    found, equations = rewritten(function, arguments, machine or machine_for())
    for ours, theirs in zip(*map(jax.tree.leaves, (found, jax.jit(function)(*arguments))), strict=True):
        ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())
    assert sum(map(work.is_heavy, equations)) == left
    return [x for x in equations if x.primitive.name == "kernel"]


def mlp(rng, rows, *sizes):
    layers = [(normal(rng, i, o) / np.float32(i**0.5), normal(rng, o)) for i, o in itertools.pairwise(sizes)]
    return layers, normal(rng, rows, sizes[0])


def loss(layers, x, activation=jax.nn.relu, product=matmul):
    for w, b in layers[:-1]:
        x = activation(product(x, w) + b)
    return jnp.mean((x @ layers[-1][0] + layers[-1][1] - 1) ** 2)


@pytest.mark.parametrize("name", FEATURES)
def test_the_gradient_of_an_ensemble_that_shares_its_input(name):
    layers, x = mlp(np.random.default_rng(0), 101, 5, 70, 33, 3)
    members = jax.tree.map(lambda p: np.stack([p, -p]), layers)
    check(jax.vmap(jax.value_and_grad(loss, (0, 1)), (0, None)), members, x, machine=machine_for(name))


@pytest.mark.parametrize("activation", [jnp.tanh, exhaustive(jax.nn.gelu), exhaustive(jax.nn.standardize)])
def test_forward_mode_over_reverse_mode(activation):
    layers, x = mlp(np.random.default_rng(1), 64, 64, 64, 1)
    gradient = jax.grad(functools.partial(loss, activation=activation))
    check(lambda layers, x: jax.jvp(lambda p: gradient(p, x), (layers,), (layers,)), layers, x)


def test_a_layer_is_one_kernel_and_so_is_adam_on_an_array_which_it_overwrites():
    ((w, b),), x = mlp(np.random.default_rng(2), 96, 40, 50)
    assert len(check(lambda x: jnp.tanh(x @ w + b), x)) == 1

    def steps(w, x):
        def step(carry, _):
            w, state = carry
            updates, state = adam.update(x.T @ (x @ w), state)
            return (w + updates, state), None

        return lax.scan(step, (w, adam.init(w)), length=3)[0]

    adam = optax.adam(0.1)
    kernels = check(steps, w, x)
    assert [len(x.params["in_place"]) for x in kernels] == [0, 0, 3]


def test_an_update_that_reads_its_array_in_two_orders_does_not_overwrite_it():
    def turn(_, carry):
        w, v = carry
        both = w + (w * 1).T + v + (w @ w).sum() * 1e-3
        return both * 0.1, both * 0.2

    w = normal(np.random.default_rng(3), 80, 80)
    check(lambda w: lax.fori_loop(0, 3, turn, (w, w)), w)


def test_each_kind_of_control_flow_is_entered():
    def function(x):
        y = jax.checkpoint(lambda x: jnp.tanh(x @ x))(x)
        y = lax.cond(y.sum() > 0, lambda y: y @ x, lambda y: x @ y, y)
        return lax.while_loop(lambda y: jnp.abs(y).max() > 1e-3, lambda y: y @ x / 8, y)

    assert len(check(function, normal(np.random.default_rng(10), 48, 48) / 7)) >= 4


def test_a_padded_convolution_with_64_bit_numbers_switched_on():
    rng = np.random.default_rng(11)
    with jax.enable_x64():
        check(
            lambda x, w: lax.conv_transpose(x, w, (2, 2), "SAME"), normal(rng, 4, 8, 8, 16), normal(rng, 3, 3, 16, 16)
        )


def test_views_of_every_kind():
    def function(x, w):
        y = x[1:, ::2].reshape(6, 11, 40).transpose(1, 0, 2) @ w[::-1].T[3:43]
        return y * x[0, :70], jnp.einsum("abc,dbc->da", y, y), (y + y[:, :1]).sum((0, 1)), y.reshape(-1, 7) > 0

    rng = np.random.default_rng(4)
    check(function, normal(rng, 67, 80), normal(rng, 70, 45))


CONVOLUTIONS = [
    ((3, 20, 17, 4), (5, 4, 4, 24), (2, 3), "VALID", {}),
    ((2, 11, 12, 8), (3, 3, 8, 17), (1, 1), "SAME", {}),
    exhaustive((4, 84, 84, 4), (8, 8, 4, 32), (4, 4), "VALID", {}),
    exhaustive((3, 15, 14, 16), (2, 5, 16, 16), (3, 2), ((4, -1), (0, 3)), {}),
    exhaustive((3, 15, 14, 16), (3, 3, 16, 16), (2, 1), "SAME", {"rhs_dilation": (2, 3)}),
    exhaustive((3, 9, 8, 16), (4, 3, 16, 16), (1, 1), ((1, 2), (-1, 4)), {"lhs_dilation": (2, 3)}),
    exhaustive((6, 50, 16), (5, 16, 32), (2,), "SAME", {"dimension_numbers": ("NHC", "HIO", "NHC")}),
    exhaustive((3, 16, 20, 20), (32, 16, 3, 3), (2, 2), "SAME", {"dimension_numbers": ("NCHW", "OIHW", "NCHW")}),
]


@pytest.mark.parametrize(("image", "kernel", "strides", "padding", "options"), CONVOLUTIONS)
def test_a_convolution_and_its_gradients(image, kernel, strides, padding, options):
    def energy(x, w):
        given = {"dimension_numbers": ("NHWC", "HWIO", "NHWC")} | options
        return jnp.sum(jnp.sin(lax.conv_general_dilated(x, w, strides, padding, **given) / 10))

    rng = np.random.default_rng(5)
    check(jax.grad(energy, (0, 1)), normal(rng, *image), normal(rng, *kernel))


@pytest.mark.parametrize("sizes", [(48, 64, 64), (300, 17, 70), exhaustive((40, 600, 67)), exhaustive((257, 64, 6))])
def test_bfloat16_rounds_as_xla_does_whatever_the_sizes(sizes):
    def layer(x, w, g):
        with jax.default_matmul_precision("bfloat16"):
            y, backward = jax.vjp(matmul, x, w)
            return y, backward(g)

    rng, (rows, inputs, outputs), machine = np.random.default_rng(6), sizes, machine_for()
    x, w, g = normal(rng, rows, inputs), normal(rng, inputs, outputs), normal(rng, rows, outputs)
    check(layer, x, w, g, left=0 if machine.has_bfloat16 else 3)
    assert np.abs(rewritten(layer, (x, w, g), machine)[0][0] - x @ w).max() > 1e-3
    assert not check(layer, x, w, g, machine=machine_for("AVX2"), left=3)


def test_what_has_no_fast_form_stays_with_xla():
    rng = np.random.default_rng(7)
    x, many = normal(rng, 64, 64), normal(rng, 4096, 3, 3)
    assert not check(lambda x, many: (x.astype(int) @ x.astype(int), many @ many), x, many, left=2)


def test_effects_keep_their_order_and_random_bits_their_values():
    def function(x, key):
        for turn in range(3):
            x = jnp.tanh(x @ x)
            jax.debug.callback(lambda _, turn=turn: seen.append(turn), x if turn < 2 else key, ordered=True)
        keys = jax.random.split(jax.random.wrap_key_data(key), (3, 7))
        bits = jax.vmap(jax.vmap(lambda key: jax.random.bits(key, (5, 1, 2))))(keys)
        return bits, jax.random.bits(keys[0, 0], (0, 2)), x

    seen, arguments = [], (normal(np.random.default_rng(8), 48, 48), np.array([3, 2**32 - 5], np.uint32))
    (bits, *_), _ = rewritten(function, arguments, machine_for())
    jax.effects_barrier()
    assert seen == [0, 1, 2]
    assert np.array_equal(bits, function(*arguments)[0])


def test_threads_change_no_bit_not_even_of_subnormal_numbers():
    machine_for()
    layers, x = mlp(np.random.default_rng(9), 700, 300, 200, 1)
    step = rl.jit(lambda layers, x: (jax.grad(loss)(layers, x), (x * 1e-20) @ (layers[0][0] * 1e-19)))
    with sharing(False):
        alone = jax.device_get(step(layers, x))
    with sharing(True):
        for _ in range(30):
            jax.tree.map(np.testing.assert_array_equal, jax.device_get(step(layers, x)), alone)


def test_a_program_that_cannot_be_planned_runs_on_xla_and_says_so(monkeypatch, caplog):
    machine_for()
    monkeypatch.setattr("jaxrl.cpu.kernels.rewrite.Groups", None)
    x = np.ones((50, 50), np.float32)
    with caplog.at_level(logging.WARNING, "jaxrl"):
        assert (rl.jit(lambda x: x @ x)(x) == 50).all()
    assert "runs on plain XLA" in caplog.text


AGENTS = [
    ("ppo", "CartPole-v1", {"num_envs": 16, "horizon": 128, "minibatches": 4}),
    pytest.param("sac", "Pendulum-v1", {"capacity": 1000}, marks=pytest.mark.slow),
    exhaustive("pqn", "CartPole-v1", {"num_envs": 128}),
    exhaustive("sql", "MultiGoal-v0", {"capacity": 1000}),
    exhaustive("categorical_sac", "Pendulum-v1", {"capacity": 1000, "precision": "bfloat16"}),
    exhaustive("ppo", "CartPole-v1", {"recurrent": "lstm", "num_envs": 32}),
]


@pytest.mark.parametrize(("name", "task", "keywords"), AGENTS)
def test_training_leaves_no_heavy_product_to_xla(name, task, keywords, monkeypatch):
    from jaxrl.cpu.kernels.rewrite import _rewritten

    env = rl.make(f"jaxrl/{task}")
    agent = rl.agents.RECIPES[name](env, **keywords)
    state = jax.eval_shape(lambda: (rollouts.start(agent, env, 0), rollouts.empty_monitor(agent)))
    if keywords.get("precision") and not machine_for().has_bfloat16:
        pytest.skip("This processor has no bfloat16")
    jaxpr = work.live(jitted_chunk(agent, env).trace(*state, np.int32(1)).jaxpr)
    assert sum(work.is_heavy(x) for x, _ in work.equations(jaxpr)) >= 6
    assert not work.has_heavy(_rewritten(jaxpr, machine_for(), []))
