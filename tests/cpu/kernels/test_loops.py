"""Single nests of odd shapes and every layout, against JAX, on buffers where a stray access would show."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from jaxrl.cpu.kernels.nest import Access, Nest, Step
from tests.cpu.kernels.support import FEATURES, Loops, laid_out, machine_for, normal, run_guarded

SIZES = [1, 2, 3, 5, 7, 8, 15, 16, 17, 31, 33, 48, 64, 65, 100, 130, 257, 300]
# relu(sum + bias), and whether the sum is positive.
LAYER = Step("add", (0, 1)), Step("constant", ("0x0p0",)), Step("max", (2, 3)), Step("gt", (0, 3))
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(1, 12))]


def read(x, shape, access):
    return as_strided(x, shape, [x.itemsize * stride for stride in access.strides])


def random_layer(rng, sizes=SIZES, **fields):
    """Members, rows and columns, and one or two summed axes."""
    shape = [int(rng.choice([1, 1, 3])), *rng.choice(sizes, 3).tolist()] + [3] * (not fields and rng.random() < 0.3)
    summed = list(range(3, len(shape)))
    layouts = [laid_out(rng, shape, axes) for axes in ([1, *summed] + [0] * rng.integers(2), [0, 2, *summed])]
    layouts.append(laid_out(rng, shape[:3], [[0, 2], [0, 1, 2], [1], []][rng.integers(4)]))
    a, b, bias = (Access(strides) for strides, _ in layouts)
    # Whole numbers make every sum exact, in any order and in bfloat16 too.
    operands = [rng.integers(-8, 9, size).astype(np.float32) for _, size in layouts]
    return Nest(tuple(shape[:3]), tuple(shape[3:]), (a, b), (bias,), LAYER, (4, 5), **fields).merged(), operands


def check_layers(machine, layers):
    machine.load(nest for nest, _ in layers)
    for nest, operands in layers:
        a, b = (read(x, nest.sizes, access) for x, access in zip(operands, nest.factors, strict=False))
        axes = list(range(len(nest.sizes)))
        sums = np.einsum(a, axes, b, axes, axes[: len(nest.shape)])
        for at_end in (False, True):
            y, positive = run_guarded(machine, nest, operands, [np.float32, np.uint8], at_end)
            assert np.array_equal(y, np.maximum(sums + read(operands[2], nest.shape, nest.inputs[0]), 0)), nest
            assert np.array_equal(positive, sums > 0), nest


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@pytest.mark.parametrize("name", FEATURES)
@pytest.mark.parametrize("seed", SEEDS)
def test_layers_of_odd_shapes_are_exact_and_stay_within_their_buffers(name, seed):
    rng = np.random.default_rng(seed)
    check_layers(machine_for(name), [random_layer(rng) for _ in range(16)])


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@pytest.mark.parametrize("seed", SEEDS)
def test_so_are_those_in_pairs_of_bfloat16(seed):
    machine, rng = machine_for(), np.random.default_rng(seed)
    if not machine.has_bfloat16:
        pytest.skip("This processor has no bfloat16")
    layers = [random_layer(rng, [16, 18, 33, 50, 64, 70, 258, 300], bfloat16=True) for _ in range(6)]
    assert any(Loops(nest, 16).nest != nest for nest, _ in layers)
    check_layers(machine, layers)


@pytest.mark.parametrize("name", FEATURES)
def test_each_operation_matches_jax_on_special_values_too(name):
    machine, rng = machine_for(name), np.random.default_rng(0)
    special = np.array([0, 1, -1, 1e-30, 1e-3, 7.9, 9, -30, 3e38, np.inf, -np.inf, np.nan], np.float32)
    x, y = (np.concatenate([grid.ravel(), 3 * normal(rng, 2001)]) for grid in np.meshgrid(special, special))
    one = {"neg": jnp.negative, "sqrt": jnp.sqrt, "square": jnp.square, "tanh": jnp.tanh}
    one["one_minus_square"] = lambda x: (1 - x) * (1 + x)
    two = {"add": jnp.add, "sub": jnp.subtract, "mul": jnp.multiply, "div": jnp.divide}
    two |= {"max": jnp.maximum, "min": jnp.minimum}
    steps = [Step(key, (0,)) for key in one] + [Step(key, (0, 1)) for key in two]
    wanted = [f(x) for f in one.values()] + [f(x, y) for f in two.values()] + [jnp.where(x < y, y, x)]
    steps += [Step("lt", (0, 1)), Step("select_n", (2 + len(steps), 0, 1))]
    outputs = (*range(2, len(steps)), len(steps) + 1)
    nest = Nest(x.shape, inputs=(Access((1,)),) * 2, steps=tuple(steps), outputs=outputs).merged()
    machine.load([nest])
    found = run_guarded(machine, nest, [x, y], [np.float32] * len(outputs), at_end=True)
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours.ravel(), theirs, rtol=5e-7, atol=2e-38)
    assert np.nanmax(np.abs(found[3])) == 1  # A squashed action stays within its bounds.
